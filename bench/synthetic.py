"""Any amount of distinct mail with the size and vocabulary of the SpamAssassin corpus, to measure scaling."""

import random
import re
import string
from pathlib import Path

from bench.mail import FOLDED_VALUE, split_message, without_verdicts
from harness.corpora import corpus

SPAM_SHARE = 0.3
SOURCES_A_BODY = 4
NEW_WORDS_A_MESSAGE = 8
REWRITTEN_HEADER = re.compile(rb"^(?:content-[\w-]+|message-id)" + FOLDED_VALUE, re.IGNORECASE | re.MULTILINE)
ENCODED_LINE = re.compile(rb"[A-Za-z0-9+/=]{60,}\s*")


def write_synthetic(folder: Path, count: int, seed: int = 0) -> tuple[Path, Path]:
    """A folder of real mail and one of spam.

    Each message has one corpus message's headers, a piece of several bodies of its class, and a few
    words of its own: the vocabulary keeps growing, and none is a near-duplicate that training could skip.
    """
    dice = random.Random(seed)
    spam_count = round(count * SPAM_SHARE)
    for label, wanted in (("ham", count - spam_count), ("spam", spam_count)):
        sources = [_parts(path) for path in sorted(corpus("spamassassin").glob(f"train/{label}/*"))]
        (folder / label).mkdir(parents=True)
        for number in range(wanted):
            (folder / label / f"{seed}-{number:06}.eml").write_bytes(_mixed(sources, dice))
    return folder / "ham", folder / "spam"


def _parts(path: Path) -> tuple[bytes, list[bytes]]:
    head, body = split_message(without_verdicts(path.read_bytes()))
    lines = [line for line in body.splitlines(keepends=True) if not ENCODED_LINE.fullmatch(line)]
    return REWRITTEN_HEADER.sub(b"", head), lines


def _mixed(sources: list[tuple[bytes, list[bytes]]], dice: random.Random) -> bytes:
    chosen = dice.sample(sources, SOURCES_A_BODY)
    body = []
    for _, lines in chosen:
        length = len(lines) // SOURCES_A_BODY
        start = dice.randint(0, len(lines) - length)
        body += lines[start : start + length]
    words = ("".join(dice.choices(string.ascii_lowercase, k=7)) for _ in range(NEW_WORDS_A_MESSAGE))
    own = f"Message-ID: <{dice.getrandbits(64):x}@example.net>\n\n{' '.join(words)}\n"
    return chosen[0][0] + own.encode() + b"".join(body)
