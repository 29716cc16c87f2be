"""The mail that every filter is given: a corpus without other filters' verdicts."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.corpora import corpus

FOLDED_VALUE = rb":.*\n(?:[ \t].*\n)*"
VERDICT_HEADER = re.compile(
    rb"^[\w-]*(?:spam|bogosity|foff|mailscanner|virus|amavis|razor|pyzor|score)[\w-]*" + FOLDED_VALUE,
    re.IGNORECASE | re.MULTILINE,
)
SUBJECT_TAG = re.compile(rb"^(Subject:)(?:\s*(?:\[SPAM\]|\*+ ?SPAM ?\*+))+", re.IGNORECASE | re.MULTILINE)
END_OF_HEADERS = re.compile(rb"(?<=\n)\r?\n")


class Labelled(NamedTuple):
    path: Path
    is_spam: bool


def split_message(raw: bytes) -> tuple[bytes, bytes]:
    """The header lines and the body, without the blank line between them."""
    head, *body = END_OF_HEADERS.split(raw, maxsplit=1)
    return head, b"".join(body)


def without_verdicts(raw: bytes) -> bytes:
    if raw.startswith(b"From "):
        raw = raw.partition(b"\n")[2]
    head, _ = split_message(raw)
    return SUBJECT_TAG.sub(rb"\1", VERDICT_HEADER.sub(b"", head)) + raw[len(head) :]


def prepared(name: str, folder: Path, limit: int | None = None) -> list[Labelled]:
    """Cleaned copies of `CORPUS` or `CORPUS/SPLIT`, the classes mixed in the order of their hashed names."""
    corpus_name, _, split = name.partition("/")
    files = (corpus(corpus_name) / split).glob("*am/*")
    mail = []
    for source in sorted(files, key=_hashed_name)[:limit]:
        copy = folder / name / source.parent.name / source.name
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(without_verdicts(source.read_bytes()))
        mail.append(Labelled(copy, source.parent.name == "spam"))
    return mail


def paths(mail: Iterable[Labelled]) -> list[Path]:
    return [message.path for message in mail]


def linked(files: Sequence[Path], folder: Path) -> Path:
    """A folder that holds these files, named in their order."""
    folder.mkdir(parents=True)
    for number, path in enumerate(files):
        (folder / f"{number:06}.eml").hardlink_to(path)
    return folder


def class_folders(mail: Sequence[Labelled], folder: Path) -> tuple[Path, Path]:
    """A folder of the real mail, and one of the spam."""
    return (
        linked([path for path, is_spam in mail if not is_spam], folder / "ham"),
        linked([path for path, is_spam in mail if is_spam], folder / "spam"),
    )


def _hashed_name(path: Path) -> bytes:
    return hashlib.sha256(path.name.encode()).digest()
