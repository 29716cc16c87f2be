"""Follows the active model. One that cannot be loaded leaves the one before it in use."""

import time
from pathlib import Path

from spamd.milter.events import Events, describe, log
from spamd.model import Model
from spamd.model.folder import ModelFolder

_RETRY_SECONDS = 60


class ActiveModel:
    def __init__(self, state_dir: Path, events: Events) -> None:
        self._folder = ModelFolder(state_dir)
        self._events = events
        self._failure: tuple[str | None, float] | None = None
        self.model: Model | None = None
        self.version: str | None = None

    def refresh(self, *, retry: bool = False) -> bool:
        """Whether another model is now in use. A failed one is tried once a minute, or when asked."""
        active = None
        try:
            active = self._folder.active()
            if active in (None, self.version) or (not retry and self._failed_lately(active)):
                return False
            self.model, self.version = self._folder.load(active), active
        except Exception as error:
            if retry or not self._failed_lately(active):
                self._failure = (active, time.monotonic())
                instead = f"model {self.version} stays in use" if self.version else "mail passes unscored"
                self._events.fault("model_damaged", f"{describe(error)}; {instead}")
            return False
        log(f"model {active} in use")
        return True

    def _failed_lately(self, version: str | None) -> bool:
        if self._failure is None:
            return False
        failed, when = self._failure
        return failed == version and time.monotonic() - when < _RETRY_SECONDS
