"""What `find --like` and `recall --similar` take, and how fast a large decision log is searched.

Both parts go through the real log. The second needs about 1.2 KB of disk for each decision.

Each spam becomes ten copies with a new sender, new names and new numbers, and the first searches for the
rest. Then every spam searches all real mail. Last, real messages become phishes with a new sender and link,
and search for their originals. The rules were chosen with all sources but TREC in view.
"""

import argparse
import email
import email.policy
import os
import random
import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from email.message import EmailMessage
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from bench.mail import without_verdicts
from bench.quarantine import ROUNDS, seconds
from bench.tables import print_table, progress
from harness.corpora import corpus
from harness.postgres import Postgres
from harness.processes import scratch_folder
from harness.site import Site
from spamd.admin.recall import CORRECTIONS
from spamd.config import Config, load_config
from spamd.config.fields import DAY
from spamd.engine import Decision
from spamd.engine.corrections import Correction, Message, corrected_label
from spamd.engine.reputation import keys_of as history_keys
from spamd.features import extract, extract_all
from spamd.metrics.campaigns import is_copy, search_like
from spamd.metrics.decision_log import LoggedDecision, Particulars, Search, keys_of, row_of
from spamd.metrics.fingerprint import Fingerprint, link_keys
from spamd.policy.actions import Action
from spamd.recipients import Directory
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.database import writing
from spamd.store.decisions import add_decisions
from spamd.store.history import unpack_keys

CORPORA = ("spamassassin", "modern", "list", "other-sites")
CAMPAIGNS, COPIES, SHORT_WORDS, DAYS, TIMED = 150, 10, 30, 30, 100
NAMES = "Ada Ben Chiara Dmitri Elif Farid Greta Hiro Ines Jonas Kemi Luis Mei Noor Olga Pavel".split()
# A number that is no part of a tag, a character reference or a link's host.
NUMBER = re.compile(r"(<[^>]*>|&#?\w+;|//[\w.-]+|www\.[\w.-]+)|\d+")
LINKS = {"plain": re.compile(r"https?://\S+"), "html": re.compile(r'(?<=href=")http[^"]+(?="[^>]*>\s*\w)')}

chance = random.Random(0)


class Source(NamedTuple):
    name: str
    ham: list[Path]
    spam: list[Path]


def sources(trec: Path | None) -> Iterator[Source]:
    for name in CORPORA:
        files = sorted(path for path in corpus(name).rglob("*") if path.is_file())
        inside = {path: path.relative_to(corpus(name)).parts for path in files}
        yield Source(name, *([path for path in files if kind in inside[path]] for kind in ("ham", "spam")))
    if trec:
        lines = [line.split() for line in trec.read_text().splitlines()]
        paths = [(kind, trec.parent / name.removeprefix("../")) for kind, name in lines]
        paths = [(kind, path) for kind, path in paths if path.exists()]
        yield Source("TREC 2006", *([path for its, path in paths if its == kind] for kind in ("ham", "spam")))


def decided(raw: bytes, is_proven: bool = False) -> LoggedDecision:
    """Return the message as the daemon would log it, within the last hour."""
    parsed, serial = extract(without_verdicts(raw)), chance.randbytes(16)
    about = Particulars(
        parsed.sender,
        (f"user{chance.randrange(2000)}@example.org",),
        f"198.{chance.randrange(18, 20)}.{chance.randrange(256)}.{chance.randrange(256)}",
        serial[:5].hex(),
        parsed.sender,
        f"<{serial.hex()}@example.net>",
        fingerprint=Fingerprint.of(parsed),
    )
    decision = Decision("ham", Action.ACCEPT, evidence=Evidence(from_authenticated=is_proven))
    when = time.time() - chance.random() * 3600
    return LoggedDecision(serial[:8].hex(), when, serial, decision, "accept", about)


def template(path: Path) -> tuple[str, str, str] | None:
    """Return a message's Subject, its text and that text's subtype, if the standard library can read them."""
    try:
        message = email.message_from_bytes(without_verdicts(path.read_bytes()), policy=email.policy.default)
        body = message.get_body(("html", "plain"))
        if body is None:
            return None
        return " ".join(str(message["subject"]).split()), body.get_content(), body.get_content_subtype()
    except (LookupError, ValueError, AttributeError):
        return None


def rewritten(subject: str, text: str, subtype: str) -> bytes:
    """Return a copy from a new sender, with other names in the Subject and the text, and all numbers new."""
    reader, writer = (" ".join(chance.sample(NAMES, 2)) for _ in range(2))
    renumbered = partial(NUMBER.sub, lambda found: found[1] or str(chance.randrange(10, 99999)))
    message = EmailMessage()
    message["From"] = f"{writer} <{chance.randbytes(4).hex()}@{chance.randbytes(4).hex()}.example>"
    message["Subject"] = renumbered(f"{reader.split()[0]}, {subject}".encode(errors="replace").decode())
    text = renumbered(f"Dear {reader},\n{text}\n{writer}\nReference 1")
    message.set_content(text.encode(errors="replace").decode(), subtype)
    return message.as_bytes()


def campaigns(paths: Sequence[Path], words: int | None = None) -> Iterator[list[bytes]]:
    for path in chance.sample(paths, min(CAMPAIGNS, len(paths))):
        if parts := template(path):
            if words:
                text = extract(path.read_bytes()).terms.words[:words]
                parts = "", b" ".join(text).decode(errors="replace"), "plain"
            yield [rewritten(*parts) for _ in range(COPIES)]


def store(config: Config, mail: Sequence[LoggedDecision]) -> None:
    with closing(Directory(config, cached=False)) as directory:
        keys = [keys_of(each.particulars, directory) for each in mail]
    rows = [row_of(each, each.particulars) for each in mail]
    with writing(config) as db, db.transaction():
        add_decisions(db, rows)
        filed = zip(rows, keys, strict=True)
        db.load(
            "decision_keys",
            [(int(row.time // DAY), key, row.time, row.id) for row, own in filed for key in own],
        )


def like(config: Config, spam: LoggedDecision) -> set[str]:
    return {each.id for each in search_like(config, spam, Search(most=1_000_000))} - {spam.id}


def share_found(config: Config, mail: Sequence[list[bytes]]) -> str:
    made = [list(map(decided, campaign)) for campaign in mail]
    store(config, [each for campaign in made for each in campaign])
    found = sum(len(like(config, first) & {each.id for each in rest}) for first, *rest in made)
    return f"{found / (len(made) * (COPIES - 1)):.1%}"


def share_caught(mail: Sequence[list[bytes]]) -> str:
    """Return the share of later copies that the corrections of a recall would tag."""
    caught = []
    for campaign in mail:
        copies = [
            Message(history_keys(each), UNKNOWN, each.features.sketch) for each in extract_all(campaign)
        ]
        recalled = [Correction("spam", each, False) for each in copies[:CORRECTIONS]]
        caught += [corrected_label(recalled, each, False, True) == "spam" for each in copies[CORRECTIONS:]]
    return f"{statistics.mean(caught):.1%}"


def originals_taken(paths: Sequence[Path]) -> list[str]:
    """Make a phish of each real message that has a link: the same text, a new sender and one new link."""
    taken = defaultdict[bool, list[bool]](list)
    for path in chance.sample(paths, min(CAMPAIGNS, len(paths))):
        if (parts := template(path)) and (link := LINKS[parts[2]]).search(parts[1]):
            phish = rewritten(parts[0], link.sub("https://phish.example/", parts[1], 1), parts[2])
            for is_proven in (True, False):
                spam, original = (decided(raw, is_proven) for raw in (phish, path.read_bytes()))
                # The link that was changed may be one that no reader sees.
                if link_keys["phish.example"] in unpack_keys(spam.particulars.fingerprint.links):
                    taken[is_proven].append(is_copy(spam, original))
    return [f"{sum(taken[is_proven])} of {len(taken[is_proven])}" for is_proven in (True, False)]


def measure_likeness(mail: Sequence[Source], ham: Sequence[LoggedDecision], folder: Path) -> None:
    real, made_up = (Config(state_dir=folder / name) for name in ("real", "made-up"))
    store(real, ham)
    rows = []
    for name, ham_paths, spam_paths in mail:
        progress(name)
        whole, short = list(campaigns(spam_paths)), list(campaigns(spam_paths, SHORT_WORDS))
        spam = [decided(path.read_bytes()) for path in spam_paths]
        distinct = {each.particulars.fingerprint: each for each in spam}.values()
        taken = f"{sum(len(like(real, each)) for each in distinct)} by {len(distinct):,}"
        found = (share_found(made_up, each) for each in (whole, short))
        rows.append((name, *found, share_caught(whole), taken, *originals_taken(ham_paths)))
    header = [
        "source",
        "copies found",
        f"of a text cut to {SHORT_WORDS} words",
        "later copies tagged",
        "real messages taken, by spams",
        "originals taken, with sender checks",
        "without",
    ]
    print_table(f"Campaigns among {len(ham):,} real messages", header, rows)


def fill(config: Config, ham: Sequence[LoggedDecision], count: int) -> None:
    """Repeat the real mail, so that its footers and links are as common as in the corpora."""
    with closing(Directory(config, cached=False)) as directory:
        patterns = [(row_of(each, each.particulars), keys_of(each.particulars, directory)) for each in ham]
    today, daily = int(time.time() // DAY), count // DAYS + 1
    with writing(config) as db:
        for day in range(today - DAYS, today):
            progress(f"day {DAYS + 1 - today + day} of the log")
            rows, filed = [], defaultdict(list)
            for number in range(daily):
                (row, keys), serial = patterns[number % len(patterns)], chance.randbytes(16)
                rows.append(
                    row._replace(id=serial[:8].hex(), time=(day + number / daily) * DAY, identity=serial)
                )
                for key in keys:
                    filed[key].append(rows[-1])
            with db.transaction():
                add_decisions(db, rows)
                db.load(
                    "decision_keys", ((day, k, row.time, row.id) for k in sorted(filed) for row in filed[k])
                )


def measure_speed(site: Site, ham: Sequence[LoggedDecision], spam: Sequence[Path], count: int) -> None:
    config = load_config(site.config_path)
    fill(config, ham, count)
    made = [list(map(decided, campaign)) for campaign in islice(campaigns(spam), TIMED)]
    store(config, [each for campaign in made for each in campaign])
    store(config, [decided(rewritten("Verify", "https://login.rare.example/", "plain")) for _ in range(30)])
    time_searches(site, [first for first, *_ in made], count)


def time_searches(site: Site, spam: Sequence[LoggedDecision], count: int) -> None:
    config = load_config(site.config_path)
    by_time = sorted((timed(partial(like, config, each))[1], each.id) for each in spam)

    def find(*arguments: str) -> None:
        if " id " not in site.ctl("find", *arguments).stdout:
            raise RuntimeError(f"{arguments} found nothing")

    searches = {
        "`--limit 1`, for the command's start-up": ("--limit", "1"),
        f"`--like`, the median of {len(spam)} campaigns": ("--like", by_time[len(spam) // 2][1]),
        "`--like`, the slowest of them": ("--like", by_time[-1][1]),
        "`--link`, a rare domain": ("--link", "rare.example"),
        "`--link`, a common domain": ("--link", "sourceforge.net"),
        "`--client`, one address": ("--client", spam[0].particulars.client),
        "`--client`, a network that sent all the mail": ("--client", "198.0.0.0/8"),
    }
    rows = []
    for name, arguments in searches.items():
        rounds = [timed(partial(find, *arguments)) for _ in range(ROUNDS)]
        rows.append((name, *(f"{statistics.median(each):.2f}" for each in zip(*rounds, strict=True))))
    print_table(f"`spamdctl find` among {count:,} decisions", ["", "seconds", "of CPU"], rows)


def timed(action: Callable[[], object]) -> tuple[float, float]:
    """Return the time that it took, and the CPU time of this process and of the commands that it ran."""
    before = sum(os.times()[:4])
    return seconds(action), sum(os.times()[:4]) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("likeness", "speed"))
    parser.add_argument("--trec", type=Path, help="the file of TREC 2006's labels, to measure on that too")
    parser.add_argument("--decisions", type=int, default=5_000_000)
    parser.add_argument("--postgresql", action="store_true", help="search a shared database; it needs root")
    options = parser.parse_args()
    mail = list(sources(options.trec))
    ham = [decided(path.read_bytes()) for source in mail for path in source.ham]
    with scratch_folder() as folder, ExitStack() as running:
        if options.only != "speed":
            measure_likeness(mail, ham, folder)
        if options.only != "likeness":
            url = running.enter_context(Postgres(folder)).empty_database() if options.postgresql else None
            spam = [path for source in mail for path in source.spam]
            measure_speed(Site(folder, database=url), ham, spam, options.decisions)


if __name__ == "__main__":
    main()
