"""Keeps a host's models/ in step with the shared database, in both directions.

`models/shared.json` says what both had when they last agreed, which tells a change made here from one made
elsewhere. If both have activated a model meanwhile, the database's stays.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from spamd import safeio
from spamd.config import Config
from spamd.errors import DataError
from spamd.model.folder import ModelFolder
from spamd.store import hosts
from spamd.store.database import Database, writing
from spamd.store.hosts import SharedModels

_DRAFT = ".fetched"
# Timers fire together, and each host has folders that only it can read. So a host waits for another.
_TURN_SECONDS = 6 * 3600


@contextmanager
def changing_models(config: Config) -> Iterator[None]:
    """Fetch the site's models before the block, and pass on its changes after it."""
    if not config.database:
        yield
        return
    with writing(config) as db:
        share_models(ModelFolder(config.state_dir), db)
        yield
        share_models(ModelFolder(config.state_dir), db)


@contextmanager
def turn_to_train(config: Config) -> Iterator[None]:
    """Wait until no other host is training, and keep them from it during the block."""
    if not config.database:
        yield
        return
    with writing(config) as db, db.locked("training", _TURN_SECONDS), changing_models(config):
        yield


def share_models(folder: ModelFolder, db: Database) -> None:
    safeio.make_folder(folder.path.parent, 0o711)
    safeio.make_folder(folder.path)
    with safeio.locked(folder.path / ".lock"):
        _agree(folder, db)


def _agree(folder: ModelFolder, db: Database) -> None:
    theirs, agreed = hosts.shared_models(db), _last_agreed(folder)
    active = _active(folder)  # First, so that its version is among those that are listed.
    ours = SharedModels(theirs.site, frozenset(folder.versions()), active)
    if ours == theirs == agreed:
        return
    if agreed.site != theirs.site:
        # A host that joins takes the site's models. The first one brings its own.
        agreed = ours if theirs.active else SharedModels()
    if ours != agreed:
        with db.transaction():
            _send(folder, db, ours, agreed)
        theirs = hosts.shared_models(db)
    write_models(folder, db, theirs.versions - ours.versions)
    if theirs.active and theirs.active != ours.active == _active(folder):
        safeio.write_file(folder.path / "active", theirs.active.encode())
    for version in ours.versions - theirs.versions:
        _discard(folder.path / version)
    safeio.write_file(folder.path / "shared.json", msgspec.json.encode(theirs))


def _send(folder: ModelFolder, db: Database, ours: SharedModels, agreed: SharedModels) -> None:
    theirs = hosts.shared_models(db)
    is_activated = bool(ours.active) and ours.active != agreed.active == theirs.active
    in_use = set((ours if is_activated else theirs).active.split()[-2:])
    for version in ((ours.versions - agreed.versions) | (ours.versions & in_use)) - theirs.versions:
        _put(folder, db, version)
    for version in agreed.versions - ours.versions - in_use:
        hosts.delete_model(db, version)
    if is_activated:
        hosts.set_active_models(db, ours.active)


def _put(folder: ModelFolder, db: Database, version: str) -> None:
    hosts.put_model(
        db, version, ((path.name, path.read_bytes()) for path in (folder.path / version).iterdir())
    )


def install_models(folder: ModelFolder, db: Database) -> None:
    """Add a backup's models to the database, and make its active one the site's."""
    with db.transaction():
        for version in folder.versions():
            _put(folder, db, version)
        if active := _active(folder):
            hosts.set_active_models(db, active)


def write_models(folder: ModelFolder, db: Database, versions: frozenset[str]) -> None:
    draft = folder.path / _DRAFT
    for version in map(os.path.basename, versions):
        shutil.rmtree(draft, ignore_errors=True)
        safeio.make_folder(draft)
        for name, content in hosts.model_files(db, version):
            safeio.write_file(draft / os.path.basename(name), content)
        draft.rename(folder.path / version)
        safeio.sync_folder(folder.path)


def _discard(path: Path) -> None:
    """Delete a version. It is renamed first, so that nobody finds half of it."""
    shutil.rmtree(path.with_name(_DRAFT), ignore_errors=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(path.rename(path.with_name(_DRAFT)))


def _active(folder: ModelFolder) -> str:
    """Return the text of `models/active`, or nothing if it is damaged and must not be passed on."""
    with suppress(DataError):
        return (folder.path / "active").read_text() if folder.active() else ""
    return ""


def _last_agreed(folder: ModelFolder) -> SharedModels:
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode((folder.path / "shared.json").read_bytes(), type=SharedModels)
    return SharedModels()
