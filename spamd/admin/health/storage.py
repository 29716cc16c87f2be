"""Checks that the stored state can be read, and that the quarantine has room and empties its outbox."""

import time
from collections.abc import Iterator
from contextlib import suppress

from spamd.admin.findings import Finding, fault, fine, warning
from spamd.admin.health.subject import Subject
from spamd.config import Config
from spamd.quarantine.layout import MEGABYTE
from spamd.quarantine.spool import waiting_copies
from spamd.store.clock import TRUST_ADVICE, clock_warning
from spamd.store.database import database_path, has_database, reading

_FILLING_SHARE = 0.8
_LONGEST_WAIT_SECONDS = 60


def check_readable(site: Subject) -> Iterator[Finding]:
    with suppress(FileNotFoundError):
        # SQLite's own error would not tell a user who may not look from a damaged file.
        database_path(site.config.state_dir).open("rb").close()
    for problem in dict.fromkeys(site.figures.problems.values()):
        yield fault(problem, "")


def check_quarantine(site: Subject) -> Iterator[Finding]:
    if (storage := site.figures.quarantine) is None:
        return
    state, free = site.config.state_dir, f"{storage.free / MEGABYTE:,.0f} MB"
    make_room = "Free some space; `spamdctl quarantine expire` deletes what is past its retention time."
    if storage.free < max(storage.min_free, MEGABYTE):
        yield fault(
            f"The disk of {state} is full: {free} are free, under quarantine.min_free_megabytes. "
            "Spam is delivered with a tag, and training may fail.",
            make_room,
        )
    elif storage.free < 2 * storage.min_free:
        yield warning(f"The disk of {state} is near its free-space floor: {free} are free.", make_room)
    else:
        yield fine(f"The disk has {free} free.")

    share = storage.usage.size / storage.limit
    review = "Review it, set quarantine.keep_unreviewed_days, or raise quarantine.max_megabytes."
    if share >= 1:
        yield fault("The quarantine is at its size cap, so spam is delivered with a tag.", review)
    elif share > _FILLING_SHARE:
        yield warning(f"The quarantine is {share:.0%} full; at its cap, spam is only tagged.", review)

    if storage.usage.waiting_copies and _oldest_copy_seconds(site.config) > _LONGEST_WAIT_SECONDS:
        yield fault(
            f"{storage.usage.waiting_copies:,} copies of split mail are waiting for the MTA.",
            "They are delivered once its listener takes them. The daemon's log names the cause.",
        )


def check_clock(site: Subject) -> Iterator[Finding]:
    if has_database(site.config) and "decisions" not in site.figures.problems:
        with reading(site.config) as db:
            if warning_text := clock_warning(site.config, db):
                yield warning(warning_text, TRUST_ADVICE)


def _oldest_copy_seconds(config: Config) -> float:
    ages = [0.0]
    for path in waiting_copies(config):
        with suppress(FileNotFoundError):  # It has just been taken.
            ages.append(time.time() - path.stat().st_mtime)
    return max(ages)
