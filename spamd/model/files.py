"""One model as a folder of files: plain arrays, and a manifest with their checksums."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import NDArray

from spamd import safeio
from spamd.errors import DataError
from spamd.model.ensemble import Model
from spamd.model.manifest import FORMAT_VERSION, EarlierManifest, Manifest, Notes
from spamd.model.members import Weights
from spamd.model.vocabulary import Vocabulary

_ARRAYS = ("slots.npy", "tokens.npy", "weights.npy")
_TABLE = re.compile(r"table-(\w+)\.npy")
_FIRST_WITH_FORMULA = 4


class _Envelope(msgspec.Struct):
    """Holds a manifest with the checksum of its exact bytes, since it has weights too."""

    format_version: int
    checksum: int = 0
    manifest: msgspec.Raw = msgspec.Raw()


def write_model(folder: Path, model: Model, version: str, notes: Notes) -> None:
    arrays: dict[str, NDArray[Any]] = dict(zip(_ARRAYS, (*model.vocabulary, model.weights), strict=True))
    arrays |= {f"table-{name}.npy": table for name, table in model.tables.items()}
    safeio.make_folder(folder)
    checksums = {}
    for name, array in arrays.items():
        content = io.BytesIO()
        np.save(content, np.ascontiguousarray(array), allow_pickle=False)
        checksums[name] = crc32(content.getbuffer())
        safeio.write_file(folder / name, content.getvalue())
    manifest = msgspec.structs.replace(
        model.manifest, format_version=FORMAT_VERSION, version=version, notes=notes, checksums=checksums
    )
    text = msgspec.json.format(msgspec.json.encode(manifest, order="deterministic"))
    envelope = _Envelope(FORMAT_VERSION, crc32(text), msgspec.Raw(text))
    safeio.write_file(folder / "manifest.json", msgspec.json.encode(envelope) + b"\n")


def read_manifest(folder: Path) -> Manifest | EarlierManifest:
    file = folder / "manifest.json"
    try:
        envelope = msgspec.json.decode(_read(file), type=_Envelope)
        if envelope.format_version > FORMAT_VERSION:
            raise DataError(
                f"model {folder.name} has format version {envelope.format_version}, but this release "
                f"reads up to {FORMAT_VERSION}: upgrade spamd-milter, or activate an older model"
            )
        _verify(file, bytes(envelope.manifest), envelope.checksum)
        if envelope.format_version < _FIRST_WITH_FORMULA:
            return msgspec.json.decode(envelope.manifest, type=EarlierManifest)
        return msgspec.json.decode(envelope.manifest, type=Manifest)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise damaged(file, str(error)) from error


def read_arrays(
    folder: Path, checksums: Mapping[str, int]
) -> tuple[Vocabulary, Weights, dict[str, NDArray[Any]]]:
    """Return the vocabulary, the tokens' weights and the tables."""

    def array(name: str) -> NDArray[Any]:
        return _load_array(folder / name, checksums[name])

    slots, tokens, weights = map(array, _ARRAYS)
    tables = {found[1]: array(found[0]) for found in map(_TABLE.fullmatch, checksums) if found}
    return Vocabulary(slots, tokens), weights, tables


def damaged(file: Path, cause: str) -> DataError:
    return DataError(f"model file {file} is damaged ({cause}): activate another version, or train again")


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except FileNotFoundError as error:
        raise damaged(file, "it is missing") from error


def _verify(file: Path, content: bytes, checksum: int) -> None:
    if crc32(content) != checksum:
        raise damaged(file, "its checksum is wrong")


def _load_array(file: Path, checksum: int) -> NDArray[Any]:
    """Read an array. It is not mapped, so that nothing done to the file later can reach a running scorer."""
    content = _read(file)
    _verify(file, content, checksum)
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(content, dtype, offset=stream.tell()).reshape(shape)
