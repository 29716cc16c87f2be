"""The model versions on disk.

`models/VERSION/` is never changed once it has its name: plain arrays, and a manifest with their checksums.
`models/active` lists the versions in use, the current one last, and is replaced in one rename.
"""

import calendar
import os
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from spamd import safeio
from spamd.errors import DataError, NoInputError
from spamd.model.conversion import converted, converted_manifest
from spamd.model.ensemble import Model
from spamd.model.files import damaged, read_arrays, read_manifest, write_model
from spamd.model.manifest import Manifest, Notes

_VERSION = re.compile(r"(\d{4,})-\d{8}-\d{6}")
_TIME = "%Y%m%d-%H%M%S"
_DRAFT = ".draft-"
_REMEMBERED_ACTIVATIONS = 20


class ModelFolder:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "models"

    def versions(self) -> list[str]:
        """Return the versions on disk, oldest first."""
        names = os.listdir(self.path) if self.path.exists() else []
        return sorted(filter(_VERSION.fullmatch, names), key=_serial)

    def active(self) -> str | None:
        return next(reversed(self._activations()), None)

    def previous(self) -> str | None:
        """Return the version that a rollback would activate."""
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
        """Put `new` in the place of `old` among the versions in use, and delete `old`."""
        if old in (activations := self._activations()):
            self._record([new if name == old else name for name in activations])
        self._delete([old])

    def _store(self, model: Model, version: str, notes: Notes) -> str:
        draft = self.path / f"{_DRAFT}{version}"
        safeio.make_folder(self.path)
        write_model(draft, model, version, notes)
        draft.rename(self.path / version)
        safeio.sync_folder(self.path)
        return version

    def activate(self, version: str) -> None:
        """Make a version the active one. Raise if it does not load."""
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
        """Delete all but the newest, the active one and the one before it. Do not run it beside `publish`."""
        versions = self.versions()
        in_use = (self.active(), self.previous())
        self._delete([name for name in versions[: max(len(versions) - keep, 0)] if name not in in_use])

    def _delete(self, versions: Iterable[str]) -> None:
        for version in versions:
            (self.path / version).rename(self.path / f"{_DRAFT}old-{version}")
        for leftover in self.path.glob(f"{_DRAFT}*/"):
            shutil.rmtree(leftover)

    def manifest(self, version: str) -> Manifest:
        manifest = read_manifest(self._folder_of(version))
        return manifest if isinstance(manifest, Manifest) else converted_manifest(manifest)

    def load(self, version: str) -> Model:
        """Read a version. One of an earlier format is converted."""
        folder = self._folder_of(version)
        manifest = read_manifest(folder)
        arrays = read_arrays(folder, manifest.checksums)
        return Model(manifest, *arrays) if isinstance(manifest, Manifest) else converted(manifest, *arrays)

    def _folder_of(self, version: str) -> Path:
        if not (_VERSION.fullmatch(version) and (self.path / version).is_dir()):
            raise NoInputError(f"there is no model {version} in {self.path}")
        return self.path / version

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
            raise damaged(file, "it does not list model versions")
        return names

    def _record(self, activations: list[str]) -> None:
        lines = "".join(f"{version}\n" for version in activations[-_REMEMBERED_ACTIVATIONS:])
        safeio.write_file(self.path / "active", lines.encode())


def _name(serial: int, moment: float) -> str:
    return f"{serial:04}-{time.strftime(_TIME, time.gmtime(moment))}"


def _serial(version: str) -> int:
    return int(version.partition("-")[0])
