"""All of the state in one file, and back again, while the daemon and training run.

A backup is a gzipped tar: a header that gives its format, then files by their path in the state folder.
Taking one holds no lock, since every file but the database is written once or replaced by a rename. Restoring
reads the whole file before it changes anything, and only ever adds to the held mail.
"""

import gzip
import io
import os
import re
import shutil
import tarfile
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, BinaryIO, NamedTuple

import msgspec

from spamd import __version__, safeio
from spamd.admin.state.personal_data import repeat_erasures
from spamd.cluster.moving import restore_state, restoring_site, write_state
from spamd.cluster.site import may_have_several_hosts
from spamd.config import Config
from spamd.errors import DataError, NoInputError, TemporaryError, UsageError
from spamd.mail.mailboxes.opening import open_entry, open_through_own_links
from spamd.model.folder import ModelFolder
from spamd.quarantine import layout
from spamd.quarantine.index import restoring
from spamd.safeio import closed_after
from spamd.store import clock, erasure, site
from spamd.store.backup import BEFORE_RESTORE, opened_snapshot, replace_database, snapshot
from spamd.store.database import database_path, reading
from spamd.store.runs import knows_model
from spamd.store.web import carry_over
from spamd.training.lock import training_lock

FORMAT_VERSION = 1

_HEADER = "spamd-backup.json"
_DATABASE = database_path(Path()).name
_MAIL = re.compile(r"quarantine/(?:(?:[^/]+/)?(?:cur|new)|incoming)/([^/:]+)[^/]*")
_OF_THE_QUARANTINE = ("quarantine/", "quarantine-ledger/")
_OUTBOX = "quarantine-ledger/outbox/"
# What only means something to a running process, or is copied in a way of its own.
_LEFT_OUT = re.compile(
    rf"(?:.*/)?\.draft-.*|{re.escape(_DATABASE)}.*|{re.escape(BEFORE_RESTORE)}|{_HEADER}|models|lost\+found"
    r"|quarantine/(?:[^/]+/)?(?:tmp|dovecot[^/]*)|quarantine-ledger/(?:claims|locks|unindexed|size|reserve|reconciled)"
    f"|{clock.FILE_NAME}|{erasure.FILE_NAME}|{site.FILE_NAME}",
    re.DOTALL,
)
_MOST_SWEEPS = 5
_COMPRESSION = 3


class Header(msgspec.Struct):
    format_version: int
    release: str = ""
    created: float = 0


class Contents(NamedTuple):
    created: float
    model: str | None
    messages: int  # The held messages that were copied, or that a restore had to add.


class Restored(NamedTuple):
    contents: Contents
    way_back: Path | None
    unreadable_database: Path | None


def back_up(config: Config, path: Path) -> Contents:
    """Write a backup. An earlier one at `path` is replaced only once the new one is whole."""
    state = config.state_dir.resolve()
    if not may_have_several_hosts(config) and not any(
        place.exists() for place in (database_path(state), ModelFolder(state).path, layout.root_of(config))
    ):
        raise NoInputError(f"there is no state in {state} to back up")
    if not path.parent.is_dir():
        raise NoInputError(f"there is no folder {path.parent}")
    if path.resolve().is_relative_to(state):
        raise UsageError(f"{path} would be lost with the state: put it outside {state}")
    if path.exists() and not _may_be_replaced(path):
        raise UsageError(f"{path} exists and is not a backup: name another file")
    if may_have_several_hosts(config):
        return _write_shared(config, path.resolve(), with_mail=True)
    return _write(state, path.resolve(), with_mail=True)


def restore(config: Config, path: Path) -> Restored:
    state = config.state_dir.resolve()
    if not path.is_file():
        raise NoInputError(f"{path}: there is no such file")
    with path.open("rb") as file, ExitStack() as held:
        header = _header(file, path)
        safeio.make_folder(state, 0o711)
        folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix=".draft-", dir=state)))
        has_database = _verify(file, path, folder)
        try:
            restored = held.enter_context(opened_snapshot(folder))
        except DataError as error:
            cause = str(error).replace(str(database_path(folder)), "its database").partition("; bring")[0]
            raise DataError(f"{path} cannot be restored: {cause}") from error
        layout.prepare(config)
        has_lost_site = held.enter_context(restoring_site(config))
        held.enter_context(training_lock(config))
        way_back, unreadable = _keep_way_back(config), None
        if may_have_several_hosts(config):
            _put_files(msgspec.structs.replace(config, state_dir=folder, database=None), file, path)
            added = restore_state(config, folder, has_database, has_lost_site)
        else:
            with restoring(config, restored):
                with suppress(DataError), reading(config) as live:
                    carry_over(live, restored)
                unreadable = replace_database(state, restored) if has_database else None
                added = _put_files(config, file, path)
                layout.prepare(config)
        repeat_erasures(config, is_locked=True)
    return Restored(Contents(header.created, ModelFolder(state).active(), added), way_back, unreadable)


def _may_be_replaced(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file, suppress(DataError):
        return not path.stat().st_size or bool(_header(file, path))
    return False


def _keep_way_back(config: Config) -> Path | None:
    """Back up what a restore will replace, unless it is damaged, and return the file."""
    state = config.state_dir.resolve()
    if may_have_several_hosts(config):
        with reading(config) as db:
            erasure.undone_erasures(db, state)  # This notes those that other hosts have just made.
        _write_shared(config, state / BEFORE_RESTORE, with_mail=False)
        return state / BEFORE_RESTORE
    if database_path(state).exists():
        with suppress(DataError):
            _write(state, state / BEFORE_RESTORE, with_mail=False)
            return state / BEFORE_RESTORE
    return None


def _write_shared(config: Config, path: Path, with_mail: bool) -> Contents:
    """Back up a shared database in a single host's format, so that either kind of site can restore it."""
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
        write_state(config, Path(folder), with_mail)
        return _write(Path(folder), path, with_mail)


def _write(state: Path, path: Path, with_mail: bool) -> Contents:
    """Write the archive. The database is copied after the models, and the mail again after the database."""
    created, models = time.time(), ModelFolder(state)
    with (
        safeio.replacing(path) as file,
        gzip.GzipFile("", "wb", _COMPRESSION, file) as packed,
        tarfile.open(fileobj=packed, mode="w") as tar,
        tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder,
    ):
        header = msgspec.json.encode(Header(FORMAT_VERSION, __version__, created))
        _add(tar, _HEADER, io.BytesIO(header), created)
        seen: set[str] = set()
        _sweep(tar, state, seen, with_mail)
        active = _add_models(tar, models)
        if database_path(state).exists():
            with snapshot(state, Path(folder)).open("rb") as copy:
                _add(tar, _DATABASE, copy, created)
        if with_mail and active and path.exists() and path.stat().st_size and _has_lost(Path(folder), active):
            raise DataError(
                f"the database knows nothing of model {active}, so it has been lost, and {path} may be all "
                "that is left of it: run `spamdctl restore` on that file first, or name another file"
            )
        # Mail that was moved may have slipped past a sweep.
        for _ in range(_MOST_SWEEPS):
            if not _sweep(tar, state, seen, with_mail):
                break
    return Contents(created, active, sum(not key.startswith("/") for key in seen))


def _has_lost(snapshot_folder: Path, version: str) -> bool:
    with suppress(DataError), reading(snapshot_folder) as db:  # A newer release's cannot be asked.
        return not knows_model(db, version)
    return False


def _add(tar: tarfile.TarFile, name: str, content: BinaryIO, modified: float) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mtime, entry.mode = content.seek(0, os.SEEK_END), int(modified), 0o600
    content.seek(0)
    tar.addfile(entry, content)
    tar.getmembers().clear()  # It would remember every one.


def _add_models(tar: tarfile.TarFile, models: ModelFolder) -> str | None:
    """Add the models and return the active one. All files are opened first, since training deletes some."""
    for _ in range(_MOST_SWEEPS):
        with ExitStack() as opened:
            active, versions = models.active(), models.versions()
            paths = [path for version in versions for path in sorted((models.path / version).glob("*"))]
            paths += [models.path / "active"] if active else []
            try:
                files = {path: opened.enter_context(_opened(path)) for path in paths}
            except FileNotFoundError:
                continue
            if (active, versions) == (models.active(), models.versions()):
                for path, file in files.items():
                    _add(
                        tar, str(path.relative_to(models.path.parent)), file, os.fstat(file.fileno()).st_mtime
                    )
                return active
    raise TemporaryError(f"the files in {models.path} keep changing, or one is a broken link: try again")


def _opened(path: Path) -> BinaryIO:
    return open(open_through_own_links(str(path)), "rb")


def _sweep(tar: tarfile.TarFile, state: Path, seen: set[str], with_mail: bool) -> bool:
    """Add the files that the archive lacks, and return whether there were any."""
    before = len(seen)
    with closed_after(os.open(state, os.O_RDONLY | os.O_DIRECTORY)) as top:
        for name, folder in _files(top, "", with_mail):
            if (key := _key(name)) not in seen:
                with (
                    suppress(FileNotFoundError),
                    open(open_entry(os.path.basename(name), folder), "rb") as file,
                ):
                    _add(tar, name, file, os.fstat(file.fileno()).st_mtime)
                    seen.add(key)
    return len(seen) > before


def _files(folder: int, prefix: str, with_mail: bool) -> Iterator[tuple[str, int]]:
    """Yield each file's path and open folder. Only top-level links are followed: reviewers write below."""
    with os.scandir(folder) as scan:
        entries = [
            (entry.name, entry.is_dir(follow_symlinks=not prefix), entry.is_file(follow_symlinks=False))
            for entry in scan
        ]
    for name, is_folder, is_file in entries:
        path = prefix + name
        if _LEFT_OUT.fullmatch(path) or (not with_mail and f"{path}/" in _OF_THE_QUARANTINE):
            continue
        if is_folder:
            opener = open_entry if prefix else open_through_own_links
            with suppress(FileNotFoundError), closed_after(opener(name, folder)) as child:
                yield from _files(child, f"{path}/", with_mail)
        elif is_file:
            yield path, folder


def _key(name: str) -> str:
    """Return a name that is the same for a message in any folder and with any flags."""
    mail = _MAIL.fullmatch(name)
    return mail[1] if mail else f"/{name}"


def _entries(file: BinaryIO, path: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yield each entry from the start of the archive, and then verify its checksum."""
    file.seek(0)
    with gzip.GzipFile(fileobj=file) as packed, tarfile.open(fileobj=packed, mode="r|") as tar:
        while entry := tar.next():
            parts = PurePosixPath(entry.name).parts
            content = tar.extractfile(entry) if entry.isfile() else None
            if content is None or not parts or {"/", ".."} & set(parts) or "/".join(parts) != entry.name:
                raise DataError(f"{path} holds {entry.name!r}, which no backup does")
            yield entry, content
            tar.members.clear()  # type: ignore[attr-defined]
        while packed.read(1 << 20):
            pass


@contextmanager
def _on_bad_bytes(message: str) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError, msgspec.DecodeError) as error:
        raise DataError(message) from error


def _header(file: BinaryIO, path: Path) -> Header:
    not_ours = f"{path} is not a file that `spamdctl backup` wrote"
    with _on_bad_bytes(not_ours):
        try:
            entry, content = next(_entries(file, path))
        except (StopIteration, DataError):
            raise DataError(not_ours) from None
        if entry.name != _HEADER:
            raise DataError(not_ours)
        header = msgspec.json.decode(content.read(1 << 16), type=Header)
    if header.format_version > FORMAT_VERSION:
        raise DataError(
            f"{path} was written by release {header.release}, in a newer format: upgrade spamd-milter"
        )
    return header


def _verify(file: BinaryIO, path: Path, folder: Path) -> bool:
    """Read the whole archive, unpack its database into `folder`, and return whether it has one."""
    with _on_bad_bytes(f"{path} is damaged or cut short, so nothing was restored: try another backup"):
        for entry, content in _entries(file, path):
            if entry.name == _DATABASE:
                with database_path(folder).open("wb") as copy:
                    shutil.copyfileobj(content, copy)
    return database_path(folder).exists()


def _put_files(config: Config, file: BinaryIO, path: Path) -> int:
    """Unpack the files, and return how many messages were missing."""
    state, added = config.state_dir, 0
    with closed_after(os.open(state, os.O_RDONLY | os.O_DIRECTORY)) as top:
        present = {_key(name) for name, _ in _files(top, "", with_mail=True)}
    is_new_machine = all(key.startswith("/") for key in present)
    for entry, content in _mail_last(file, path):
        name, target = entry.name, state / entry.name
        is_held = name.startswith(_OF_THE_QUARANTINE)
        if _LEFT_OUT.fullmatch(name) or (is_held and _key(name) in present):
            continue
        # Where the state has lived on, copies that were waiting for the MTA have been delivered since.
        # Elsewhere that is not known, and a duplicate is better than a loss.
        if name.startswith(_OUTBOX) and not is_new_machine:
            continue
        _refuse_links(state, name)
        safeio.make_folder(target.parent)
        mode = layout.file_mode(config) if name.startswith("quarantine/") else 0o600
        with safeio.replacing(target, mode) as copy:
            shutil.copyfileobj(content, copy)
            copy.flush()
            os.utime(copy.fileno(), (entry.mtime, entry.mtime) if is_held else None)
        added += bool(_MAIL.fullmatch(name))
    return added


def _mail_last(file: BinaryIO, path: Path) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yield messages after all else, since the daemon would release one again that lacks its receipt."""
    for wants_mail in (False, True):
        yield from (
            each for each in _entries(file, path) if bool(_MAIL.fullmatch(each[0].name)) == wants_mail
        )


def _refuse_links(state: Path, name: str) -> None:
    for folder in Path(name).parents[:-2]:
        if (state / folder).is_symlink():
            raise DataError(f"{state / folder} is a symbolic link: remove it, and restore again")
