"""Deletes mail that is past its retention time. Unreviewed mail has none unless the admin sets one."""

from contextlib import suppress

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.quarantine.layout import State, folder_of
from spamd.quarantine.ledger import Ledger, locked_ledger
from spamd.quarantine.maildir import HeldMessage, Quarantine, one_of_each


def expire(
    config: Config, now: float, unreviewed_days: float | None = None, dry_run: bool = False
) -> list[HeldMessage]:
    if unreviewed_days is None:
        unreviewed_days = config.quarantine.keep_unreviewed_days
    with locked_ledger(config) as ledger:
        copies = Quarantine(config).copies()
        messages = one_of_each(copies)
        expired = {
            message_id: message
            for message_id, message in messages.items()
            if (end := _end_of(config, ledger, message, unreviewed_days)) is not None and end <= now
        }
        if not dry_run:
            for copy in copies:
                if copy.record.id in expired:
                    copy.path.unlink(missing_ok=True)
            # A message that was being moved may be missing from the scan: its note gets time to spare.
            keep_notes = (config.quarantine.keep_reviewed_days + 1) * DAY
            ledger.forget_releases(keep=messages, before=now - keep_notes)
            _remove_drafts(config, before=now - DAY)
    return list(expired.values())


def _end_of(
    config: Config, ledger: Ledger, message: HeldMessage, unreviewed_days: float | None
) -> float | None:
    record = message.record
    if message.state is State.held:
        return None if unreviewed_days is None else record.time + unreviewed_days * DAY
    if message.state is State.rejected:
        return record.time + config.quarantine.keep_rejected_days * DAY
    if message.state is State.released and not ledger.delivered(record.id).reached_all(record):
        return None
    return message.changed + config.quarantine.keep_reviewed_days * DAY


def _remove_drafts(config: Config, before: float) -> None:
    """What a crash left half written. The MTA was never told to drop that mail."""
    for state in State:
        for draft in (folder_of(config, state) / "tmp").glob(".draft-*"):
            with suppress(FileNotFoundError):
                if draft.lstat().st_mtime < before:
                    draft.unlink()
