"""The model versions on disk.

`models/VERSION/` is never changed once it has its name: plain arrays, and a manifest with their checksums.
`models/active` lists the versions in use, the current one last, and is replaced in one rename.
"""

import calendar
import io
import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd import safeio
from spamd.errors import DataError, NoInputError
from spamd.model.ensemble import Model
from spamd.model.manifest import FORMAT_VERSION, Manifest, Notes
from spamd.model.vocabulary import Vocabulary

_VERSION = re.compile(r"(\d{4,})-\d{8}-\d{6}")
_ARRAYS = ("slots.npy", "tokens.npy", "weights.npy")
_TABLE = re.compile(r"table-(\w+)\.npy")
_TIME = "%Y%m%d-%H%M%S"
_DRAFT = ".draft-"
_REMEMBERED_ACTIVATIONS = 20


class _Envelope(msgspec.Struct):
    """The manifest's checksum covers its exact bytes: it holds weights too."""

    format_version: int
    checksum: int = 0
    manifest: msgspec.Raw = msgspec.Raw()


class ModelFolder:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "models"

    def versions(self) -> list[str]:
        """Oldest first."""
        names = os.listdir(self.path) if self.path.exists() else []
        return sorted(filter(_VERSION.fullmatch, names), key=_serial)

    def active(self) -> str | None:
        return next(reversed(self._activations()), None)

    def previous(self) -> str | None:
        """Where a rollback would go."""
        earlier = reversed(self._activations()[:-1])
        return next((version for version in earlier if (self.path / version).is_dir()), None)

    def publish(self, model: Model, notes: Notes | None = None) -> str:
        """Store a model as a new version, without activating it."""
        serial = max(map(_serial, self.versions()), default=0) + 1
        return self._store(model, _name(serial, model.manifest.created), notes or {})

    def publish_amended(self, model: Model) -> str:
        """Store a changed copy of a version. It keeps the serial number, and is named a second later."""
        serial, _, named = model.manifest.version.partition("-")
        version = _name(int(serial), calendar.timegm(time.strptime(named, _TIME)) + 1)
        return version if version in self.versions() else self._store(model, version, model.manifest.notes)

    def supersede(self, old: str, new: str) -> None:
        """`new` takes the place of `old` among the versions in use, and `old` is deleted."""
        if old in (activations := self._activations()):
            self._record([new if name == old else name for name in activations])
        self._delete([old])

    def _store(self, model: Model, version: str, notes: Notes) -> str:
        arrays: dict[str, NDArray[Any]] = dict(zip(_ARRAYS, (*model.vocabulary, model.weights), strict=True))
        arrays |= {f"table-{name}.npy": table for name, table in model.tables.items()}
        draft = self.path / f"{_DRAFT}{version}"
        safeio.make_folder(self.path)
        safeio.make_folder(draft)
        checksums = {}
        for name, array in arrays.items():
            content = io.BytesIO()
            np.save(content, np.ascontiguousarray(array), allow_pickle=False)
            checksums[name] = crc32(content.getbuffer())
            safeio.write_file(draft / name, content.getvalue())
        manifest = msgspec.structs.replace(
            model.manifest,
            format_version=FORMAT_VERSION,
            version=version,
            notes=notes,
            checksums=checksums,
        )
        text = msgspec.json.format(msgspec.json.encode(manifest))
        envelope = _Envelope(FORMAT_VERSION, crc32(text), msgspec.Raw(text))
        safeio.write_file(draft / "manifest.json", msgspec.json.encode(envelope) + b"\n")
        draft.rename(self.path / version)
        safeio.sync_folder(self.path)
        return version

    def activate(self, version: str) -> None:
        """A version that does not load is refused."""
        self.load(version)
        try:
            earlier = [name for name in self._activations() if name != version]
        except DataError:
            earlier = []
        self._record([*earlier, version])

    def rollback(self) -> str:
        version = self.previous()
        if version is None:
            raise NoInputError("no earlier model has been active, so there is none to roll back to")
        self.load(version)
        activations = self._activations()
        self._record(activations[: activations.index(version) + 1])
        return version

    def prune(self, keep: int) -> None:
        """Keep the newest versions, the active one and the one before it. Not to be run beside `publish`."""
        versions = self.versions()
        in_use = (self.active(), self.previous())
        self._delete([name for name in versions[: max(len(versions) - keep, 0)] if name not in in_use])

    def _delete(self, versions: Iterable[str]) -> None:
        for version in versions:
            (self.path / version).rename(self.path / f"{_DRAFT}old-{version}")
        for leftover in self.path.glob(f"{_DRAFT}*/"):
            shutil.rmtree(leftover)

    def manifest(self, version: str) -> Manifest:
        if not (_VERSION.fullmatch(version) and (self.path / version).is_dir()):
            raise NoInputError(f"there is no model {version} in {self.path}")
        file = self.path / version / "manifest.json"
        try:
            envelope = msgspec.json.decode(_read(file), type=_Envelope)
            if envelope.format_version > FORMAT_VERSION:
                raise DataError(
                    f"model {version} has format version {envelope.format_version}, but this release "
                    f"reads up to {FORMAT_VERSION}: upgrade spamd-milter, or activate an older model"
                )
            _verify(file, bytes(envelope.manifest), envelope.checksum)
            return msgspec.json.decode(envelope.manifest, type=Manifest)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise _damaged(file, str(error)) from error

    def load(self, version: str) -> Model:
        manifest = self.manifest(version)

        def array(name: str) -> NDArray[Any]:
            return _load_array(self.path / version / name, manifest.checksums[name])

        slots, tokens, weights = map(array, _ARRAYS)
        tables = {found[1]: array(found[0]) for found in map(_TABLE.fullmatch, manifest.checksums) if found}
        return Model(manifest, Vocabulary(slots, tokens), weights, tables)

    def load_active(self) -> Model | None:
        version = self.active()
        return self.load(version) if version else None

    def _activations(self) -> list[str]:
        file = self.path / "active"
        try:
            names = file.read_text(errors="replace").split()
        except FileNotFoundError:
            return []
        if not names or not all(map(_VERSION.fullmatch, names)):
            raise _damaged(file, "it does not list model versions")
        return names

    def _record(self, activations: list[str]) -> None:
        lines = "".join(f"{version}\n" for version in activations[-_REMEMBERED_ACTIVATIONS:])
        safeio.write_file(self.path / "active", lines.encode())


def _name(serial: int, moment: float) -> str:
    return f"{serial:04}-{time.strftime(_TIME, time.gmtime(moment))}"


def _serial(version: str) -> int:
    return int(version.partition("-")[0])


def _damaged(file: Path, cause: str) -> DataError:
    return DataError(f"model file {file} is damaged ({cause}): activate another version, or train again")


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError as error:
        raise _damaged(file, "it is missing") from error


def _verify(file: Path, content: bytes, checksum: int) -> None:
    if crc32(content) != checksum:
        raise _damaged(file, "its checksum is wrong")


def _load_array(file: Path, checksum: int) -> NDArray[Any]:
    """Read, not mapped, so that nothing done to the file later can reach a running scorer."""
    content = _read(file)
    _verify(file, content, checksum)
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)
