"""Hijacked logins, newsletters and busy days: who is frozen, and after how many recipients. It needs root.

Every login is new, the config is the default one, and the shipped weights are refitted without the source.

Spam keeps its sender's name and gets the login's address. The threshold was chosen with these sources in
view, except for SpamAssassin's test split.
"""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime
from email.utils import formataddr
from itertools import cycle, islice, repeat
from statistics import median

import click

from bench import replay
from bench.refit import weights_without
from bench.tables import print_table, progress, share
from harness.mta import submit
from harness.network import private_network
from harness.processes import scratch_folder
from harness.site import Site
from harness.submission import logged_in, rigged_for_logins, strangers
from spamd.config import Config
from spamd.engine.outgoing import scores_as_spam
from spamd.features import extract
from spamd.logins.watch import Watch
from spamd.mail.addresses import mailboxes_in
from spamd.mail.mailboxes import parse_time

_LOGIN = "ann@example.org"
_SPAM = ("cwl", "modern", "scams", "list", "spamassassin")
_NEWSLETTERS = ("markup", "modern", "french")
_ATTACK, _READERS, _AIM = 1000, 500, 100

Sent = tuple[int, bool]  # A message's recipients, and whether it scored as spam.


@click.command(help=__doc__)
def main() -> None:
    print_table(
        f"A hijacked login sends spam to {_ATTACK:,} recipients, one a message",
        [
            "source",
            "spams",
            f"one spam: stopped within {_AIM}",
            f"each spam in turn: stopped within {_AIM}",
            "median, most",
        ],
        map(_attacks, _SPAM),
    )
    print_table(
        f"A new login sends a real newsletter to {_READERS}",
        ["source", "newsletters", "frozen", "frozen if From is not the links' domain"],
        map(_newsletters, _NEWSLETTERS),
    )
    print_table(
        "Each day of the list corpus, from a new login",
        ["the login sends", "days", "most recipients", "alerts", "frozen"],
        _busy_days(),
    )
    print_table("Through Postfix with SMTP AUTH", ["a new login sends", "recipients reached"], _real_runs())


def _mail(source: str, is_spam: bool) -> list[replay.Message]:
    name = "spamassassin/test" if source == "spamassassin" else source
    return [each for each in replay.messages(name) if each.is_spam == is_spam]


def _from_the_login(message: replay.Message) -> bytes:
    """The sender's name stays, and the address becomes the login's."""
    name = extract(replay.replayed(message).raw).sender_name
    return replay.replayed(message, from_line=f"From: {formataddr((name, _LOGIN))}\n".encode()).raw


def _verdicts(source: str, mail: Iterable[bytes]) -> list[bool]:
    progress(f"scoring {source}")
    with weights_without(source):
        return [scores_as_spam(Config(), None, extract(raw)) for raw in mail]


def _run(days: Iterable[Iterable[Sent]]) -> Iterator[tuple[int, str]]:
    """Yield, for each new login's day, the recipients that were reached and its last state."""
    with scratch_folder() as folder, closing(Watch(config := Config(state_dir=folder))) as watch:
        for number, day in enumerate(days):
            reached, state = 0, "normal"
            for recipients, is_spam in day:
                if (
                    state := watch.count(config, str(number), recipients, is_spam, time.time()).state
                ) == "frozen":
                    break
                reached += recipients
            yield reached, state


def _attacks(source: str) -> Sequence[object]:
    sent = [(1, verdict) for verdict in _verdicts(source, map(_from_the_login, _mail(source, True)))]
    alone = [reached for reached, _ in _run(repeat(each, _AIM + 1) for each in sent)]
    turns = (islice(cycle(sent), first, first + _ATTACK) for first in range(len(sent)))
    in_turn = [reached for reached, _ in _run(turns)]
    stopped = [share(sum(reached <= _AIM for reached in each), len(sent)) for each in (alone, in_turn)]
    return source, len(sent), *stopped, f"{median(in_turn):.0f}, {max(in_turn)}"


def _newsletters(source: str) -> Sequence[object]:
    mail, frozen = _mail(source, False), []
    for raws in ((replay.replayed(each).raw for each in mail), map(_from_the_login, mail)):
        runs = _run([(_READERS, verdict)] for verdict in _verdicts(source, raws))
        frozen.append(share(sum(state == "frozen" for _, state in runs), len(mail)))
    return source, len(mail), *frozen


def _busy_days() -> Iterator[Sequence[object]]:
    raws = [replay.replayed(each).raw for each in _mail("list", False)]
    by_author, by_day = defaultdict(list), defaultdict(list)
    for raw, verdict in zip(raws, _verdicts("list", raws), strict=True):
        parsed = extract(raw)
        day = datetime.fromtimestamp(parse_time(parsed.headers.get("date")) or 0, UTC).date()
        recipients = mailboxes_in(f"{parsed.headers.get('to')}, {parsed.headers.get('cc')}")
        by_author[day, parsed.sender].append((len(recipients), verdict))
        by_day[day].append((len(recipients), verdict))
    for name, days in (("one author's mail", by_author.values()), ("all authors' mail", by_day.values())):
        states = [state for _, state in _run(days)]
        most = max(sum(recipients for recipients, _ in day) for day in days)
        yield name, len(days), f"{most:,}", states.count("unusual"), states.count("frozen")


def _real_runs() -> Iterator[Sequence[object]]:
    """Each run sends the first message of its source."""
    spam, news = _from_the_login(_mail("cwl", True)[0]), replay.replayed(_mail("markup", False)[0]).raw
    runs = [
        *(("cwl", "a spam", spam, _ATTACK, batch) for batch in (_ATTACK, 1)),
        *(("markup", "a newsletter", news, _READERS, batch) for batch in (_READERS, 1)),
    ]
    for source, name, raw, total, batch in runs:
        with (
            weights_without(source),
            scratch_folder() as folder,
            private_network(),
            rigged_for_logins(Site(folder)) as rig,
            logged_in(rig, _LOGIN) as smtp,
        ):
            replies = [submit(smtp, raw, _LOGIN, strangers(batch, first)) for first in range(0, total, batch)]
        reached = batch * sum(reply.code == 250 for reply in replies)
        yield f"{name} of `{source}` to {total:,}, {batch:,} a message", reached


if __name__ == "__main__":
    main()
