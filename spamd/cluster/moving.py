"""Copies the whole state between a folder and a shared database, for `move`, `backup` and `restore`."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from spamd import safeio
from spamd.cluster import held_mail
from spamd.cluster.fetching import fetch
from spamd.cluster.models import install_models, write_models
from spamd.config import Config
from spamd.errors import UsageError
from spamd.model.folder import ModelFolder
from spamd.quarantine import layout, locks
from spamd.quarantine.index import catch_up
from spamd.quarantine.ingest import Ingest, take_over_digests
from spamd.quarantine.spool import waiting_copies
from spamd.store import digests, hosts, transfer, web
from spamd.store.backlog import flush_backlog
from spamd.store.backup import move_aside, unused
from spamd.store.database import Database, copy_folder, database_path, opened_shared, reading, writing
from spamd.store.erasure import load_erasures
from spamd.store.site import known_site


class Moved(NamedTuple):
    messages: int
    model: str | None
    old_database: Path | None


def move(config: Config, held_only: bool) -> Moved:
    """Join the database that the config names. The caller holds this host's training lock.

    It is safe to repeat: the SQLite file is set aside only when its rows are committed, and is kept.
    """
    path, old = database_path(config.state_dir), None
    if not config.database:
        raise UsageError("the config names no database to move to: add `database: postgresql://...` first")
    with opened_shared(config, any_site=True) as db:
        if path.exists():
            with unused(path):
                pass  # Or what is written from now on would be left behind.
            if not held_only:
                with reading(config.state_dir) as file, file.snapshot(), db.transaction():
                    if not transfer.is_unused(db):
                        raise UsageError(
                            "the database already holds a site, so nothing was moved. `spamdctl move "
                            "--held-only` adds this host's held mail to it, without its labels and lists; "
                            "it also finishes a move from here that was cut short"
                        )
                    transfer.replace_shared(db, file)
            old = move_aside(path, time.strftime("moved-%Y%m%d-%H%M%S"))
        with db.transaction():
            load_erasures(db, config.state_dir)
            if not old and _has_lost_site(config, db):
                with reading(copy_folder(config)) as copy:
                    transfer.seed_shared(db, copy)
                hosts.take_over_site(db, known_site(config))
        fetch(config)
        messages = _flush_held_mail(config, db)
    return Moved(messages, ModelFolder(config.state_dir).active(), old)


def _has_lost_site(config: Config, db: Database) -> bool:
    """Return whether this is a new database in place of the one that the host has been using."""
    return known_site(config).id not in ("", hosts.site_of(db).id) and transfer.is_unused(db)


def _flush_held_mail(config: Config, db: Database) -> int:
    ingest = Ingest(config, db)
    messages = held_mail.reconcile(ingest, always=True) + ingest.add_spooled()
    catch_up(ingest, thorough=True)
    if ingest.refusal:
        raise ingest.refusal
    return messages


def write_state(config: Config, folder: Path, with_mail: bool) -> None:
    """Write the whole site as of one moment into an empty folder, as a single host would have it."""
    models = ModelFolder(folder)
    with reading(config) as db:
        flush_backlog(config, db)
        if with_mail:
            _flush_held_mail(config, db)
        with db.snapshot(), writing(folder) as file:
            transfer.copy_shared(db, file)
            shared = hosts.shared_models(db)
            write_models(models, db, shared.versions)
            if shared.active:
                safeio.write_file(models.path / "active", shared.active.encode())
            if with_mail:
                held_mail.write_out(db, replace(config, state_dir=folder))
    if with_mail:
        _copy_outbox(config, replace(config, state_dir=folder))


def _copy_outbox(source: Config, target: Config) -> None:
    for path in waiting_copies(source):
        safeio.make_folder(layout.outbox_of(target))
        with (
            suppress(FileNotFoundError),
            path.open("rb") as file,
            safeio.replacing(layout.outbox_of(target) / path.name) as copy,
        ):
            shutil.copyfileobj(file, copy)


@contextmanager
def restoring_site(config: Config) -> Iterator[bool]:
    """Let this thread use a database that has come back empty, and say whether it has.

    Other hosts go on refusing such a database until `restore_state` has filled it.
    """
    if not config.database:
        yield False
        return
    with opened_shared(config, any_site=True) as db:
        yield _has_lost_site(config, db)


def restore_state(config: Config, folder: Path, has_database: bool, has_lost_site: bool) -> int:
    """Restore from a single host's state folder. Return how many messages were missing."""
    source = replace(config, state_dir=folder, database=None)
    with writing(config) as db, locks.digests(config, db):
        # On a site that has lived on, copies that were waiting for the MTA have been delivered since.
        if transfer.is_unused(db) and not has_lost_site:
            _copy_outbox(source, config)
        added = held_mail.add_from_backup(ingest := Ingest(config, db), source)
        with db.transaction():
            if has_database:
                with writing(folder) as file:
                    digests.copy_digests(db, file)
                    web.carry_over(db, file)
                    transfer.replace_shared(db, file)
            install_models(ModelFolder(folder), db)
            if has_lost_site:
                hosts.take_over_site(db, known_site(config))
        take_over_digests(source, db)
        fetch(config)
        added += _flush_held_mail(config, db)
    if ingest.refusal:
        raise ingest.refusal
    return added
