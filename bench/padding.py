"""Adds innocent words to spam, as a spammer would."""

import random
import re
from collections import Counter
from collections.abc import Sequence
from email import message_from_bytes
from html import escape

from bench.mail import Labelled
from spamd.features import extract

WORDS = 150


def _words(message: Labelled) -> list[str]:
    return [word.decode() for word in extract(message.path.read_bytes()).terms.words]


def most_ham_like(mail: Sequence[Labelled]) -> str:
    """The attacker is given the training mail."""
    ham, spam = (
        Counter(word for message in mail if message.is_spam == kind for word in set(_words(message)))
        for kind in (False, True)
    )
    ranked = sorted(filter(str.isalpha, ham), key=lambda word: ((spam[word] + 1) / (ham[word] + 1), word))
    return " ".join(ranked[:WORDS])


def passages(mail: Sequence[Labelled], count: int) -> list[str]:
    """From the site's own real mail, which is the hardest prose to see through."""
    texts = [words for message in mail if not message.is_spam and len(words := _words(message)) > WORDS + 20]
    return [" ".join(words[20 : 20 + WORDS]) for words in random.Random(0).choices(texts, k=count)]


def padded(raw: bytes, words: str, hidden: bool = False) -> bytes:
    """With the words at the end of every text part. Hidden ones go in HTML, which plain text becomes."""
    message = message_from_bytes(raw)
    for part in message.walk():
        content = part.get_payload(decode=True)
        if part.get_content_maintype() != "text" or not isinstance(content, bytes):
            continue
        addition = f'<div style="display:none">{words}</div>' if hidden else words
        if hidden and part.get_content_subtype() != "html":
            content = escape(content.decode("latin-1")).encode("latin-1")
            part.set_type("text/html")
        del part["Content-Transfer-Encoding"]
        before, *after = re.split(rb"(?i)(?=</body)", content, maxsplit=1)
        part.set_payload(
            b"\n".join((before, addition.encode("ascii", "ignore"), *after)).decode(
                "ascii", "surrogateescape"
            )
        )
    return message.as_bytes(policy=message.policy.clone(max_line_length=None))
