"""The site that the health checks look at. What several of them need is found out once."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from spamd.admin.machine import Machine
from spamd.admin.setup.mta import Mta, find_mta
from spamd.config import Config
from spamd.config.sockets import parse_socket
from spamd.metrics.figures import Figures, read_figures
from spamd.model.folder import ModelFolder
from spamd.mta.handshake import greet


class Greeting(NamedTuple):
    is_a_milter: bool = False
    error: OSError | None = None


@dataclass
class Subject:
    config: Config
    now: float
    machine: Machine = Machine()  # noqa: RUF009
    config_path: Path | None = None
    # Figures that the caller has read already.
    known_figures: Figures | None = None
    greeting_seconds: float = 5

    @cached_property
    def figures(self) -> Figures:
        return self.known_figures or read_figures(self.config, self._usable_version, self.now)

    @cached_property
    def greeting(self) -> Greeting:
        """Return what came of a handshake on the daemon's socket. A frozen daemon still listens."""
        try:
            return Greeting(greet(parse_socket(self.config.milter.socket), self.greeting_seconds))
        except OSError as error:
            return Greeting(error=error)

    @property
    def daemon_answers(self) -> bool | None:
        """Return None if this user may not connect."""
        return None if isinstance(self.greeting.error, PermissionError) else self.greeting.is_a_milter

    @cached_property
    def mta(self) -> Mta | None:
        return find_mta(self.machine, self.config.policy.mta_config)

    @cached_property
    def uses_milter(self) -> bool:
        """Return False where only Exim or spamc asks the daemon."""
        return not self.config.spamc.listen or (self.mta is not None and any(self.mta.unwiring(self.config)))

    @property
    def holds_mail(self) -> bool:
        policy = self.config.policy
        return (
            bool({policy.harshest_action, policy.harshest_rule_action} - {"tag", None})
            and not self.config.milter.shadow
            and self.uses_milter
        )

    def _usable_version(self) -> str | None:
        """Load the active model and return its version. A damaged one may still have a good manifest."""
        model = ModelFolder(self.config.state_dir).load_active()
        return model.manifest.version if model else None
