"""Brings a host's lists, corrections and models up to date from the shared database."""

import time
from contextlib import suppress
from pathlib import Path

from spamd.config import Config
from spamd.safeio import make_folder
from spamd.store.copy import refresh_copy
from spamd.store.database import copy_folder, writing

_LOCK_SECONDS = 5
_ATTENDED_SECONDS = 8


def fetch(config: Config) -> None:
    """Fetch the lists and then the models, since a model alone would hold mail that users have allowed."""
    # Every command imports this module, and these are slow to import.
    from spamd.cluster.models import share_models
    from spamd.model.folder import ModelFolder

    with writing(config, _LOCK_SECONDS) as db:
        refresh_copy(config, db)
        share_models(ModelFolder(config.state_dir), db)


def note_attended(config: Config) -> None:
    """Note that the daemon is fetching, so that commands and the web page need not."""
    make_folder(copy_folder(config), 0o711)
    _marker(config).touch(0o600)


def fetch_if_unattended(config: Config) -> None:
    """Fetch and reconcile, unless a daemon on this host is doing so."""
    if not config.database:
        return
    with suppress(FileNotFoundError):
        if abs(time.time() - _marker(config).stat().st_mtime) < _ATTENDED_SECONDS:
            return
    from spamd.cluster.held_mail import reconcile
    from spamd.quarantine.ingest import Ingest

    fetch(config)
    with writing(config, _LOCK_SECONDS) as db:
        reconcile(Ingest(config, db))


def _marker(config: Config) -> Path:
    return copy_folder(config) / "attended"
