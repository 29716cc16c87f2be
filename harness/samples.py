"""Seeded sample mail of our own making. It is far easier to tell apart than real mail."""

import base64
import html
import quopri
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path

from harness.mta import DOMAIN, RECIPIENTS, SENDER, USERS
from harness.phrases import HAM, SLOTS, SPAM, Kind

GTUBE = "XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X"
SPAN = timedelta(days=20)
# Recent, so that a training window holds the samples; the same all day, so that a run can be repeated.
FIRST_ARRIVAL = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - SPAN
MAILERS = ("Quillpost 4.2", "Wrenmail 11", "Letterbox/2.7")


def ham(count: int, seed: int = 0) -> list[bytes]:
    return _mail(HAM, count, random.Random(f"ham {seed}"))


def spam(count: int, seed: int = 0) -> list[bytes]:
    return _mail(SPAM, count, random.Random(f"spam {seed}"))


def message(
    subject: str = "Hello",
    body: str = "Shall we meet in the library on Monday?",
    sender: str = SENDER,
    to: str = RECIPIENTS[0],
    headers: Mapping[str, str] | None = None,
) -> bytes:
    fields = {
        "From": sender,
        "To": to,
        "Subject": subject,
        "Date": format_datetime(FIRST_ARRIVAL + SPAN),
        "Content-Type": "text/plain; charset=utf-8",
        **(headers or {}),
    }
    head = "".join(f"{name}: {value}\n" for name, value in fields.items())
    return f"{head}\n{body.removesuffix(chr(10))}\n".encode()


def gtube() -> bytes:
    return message("The standard test for spam filters", GTUBE)


def write_folder(folder: Path, messages: Iterable[bytes]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number, raw in enumerate(messages, start=len(list(folder.iterdir()))):
        (folder / f"{number:06}.eml").write_bytes(raw)
    return folder


def write_maildir(folder: Path, messages: Iterable[bytes]) -> Path:
    for part in ("cur", "new", "tmp"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for number, raw in enumerate(messages, start=len(list((folder / "cur").iterdir()))):
        (folder / "cur" / f"{int(FIRST_ARRIVAL.timestamp())}.M{number:06}.sample:2,S").write_bytes(raw)
    return folder


def _mail(kinds: Sequence[Kind], count: int, dice: random.Random) -> list[bytes]:
    return [
        _compose(dice.choice(kinds), FIRST_ARRIVAL + SPAN * number / count, dice) for number in range(count)
    ]


def _compose(kind: Kind, arrival: datetime, dice: random.Random) -> bytes:
    domain = dice.choice(kind.domains)
    name = dice.choice(SLOTS["name"])
    lines = [_filled(dice.choice(kind.sentences), domain, dice) for _ in range(dice.randint(5, 11))]
    body, headers = _encoded([*lines, name], dice.random() < kind.html_share, dice)
    headers["Date"] = format_datetime(arrival)
    headers["Message-ID"] = f"<{dice.getrandbits(64):x}@{domain}>"
    if dice.random() < 0.6:
        headers["User-Agent"] = dice.choice(MAILERS)
    subject = _filled(dice.choice(kind.subjects), domain, dice)
    received = f"Received: from mail.{domain} by mx.{DOMAIN} with ESMTP;\n\t{headers['Date']}\n"
    sender = f"{name} <{name.lower()}@{domain}>"
    return received.encode() + message(subject, body, sender, f"{dice.choice(USERS)}@{DOMAIN}", headers)


def _filled(template: str, domain: str, dice: random.Random) -> str:
    def choose(slot: re.Match[str]) -> str:
        match slot[1]:
            case "number":
                return str(dice.randint(2, 99))
            case "hour":
                return f"{dice.randint(8, 19)}:{dice.choice(('00', '15', '30'))}"
            case "money":
                return f"{dice.choice('$€')}{dice.randint(2, 900) * 5}"
            case "link":
                return f"https://{domain}/{dice.getrandbits(24):x}"
            case name:
                return dice.choice(SLOTS[name])

    return re.sub(r"\{(\w+)\}", choose, template)


def _encoded(lines: list[str], as_html: bool, dice: random.Random) -> tuple[str, dict[str, str]]:
    if as_html:
        linked = (re.sub(r"https://\S+", r'<a href="\g<0>">\g<0></a>', html.escape(line)) for line in lines)
        lines = ["<html><body>", *(f"<p>{line}</p>" for line in linked), "</body></html>"]
    body = "\n".join(lines) + "\n"
    encoding = dice.choice(("8bit", "8bit", "8bit", "quoted-printable", "base64"))
    if encoding != "8bit":
        body = (base64.encodebytes if encoding == "base64" else quopri.encodestring)(body.encode()).decode()
    return body, {
        "MIME-Version": "1.0",
        "Content-Type": f"text/{'html' if as_html else 'plain'}; charset=utf-8",
        "Content-Transfer-Encoding": encoding,
    }
