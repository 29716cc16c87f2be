"""spamdctl status."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress

import click

from spamd.admin.health.checks import needs_attention
from spamd.admin.health.subject import Subject
from spamd.cli.error_table import error_table
from spamd.cli.running import current_config
from spamd.cluster.site import all_hosts
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import SpamdError
from spamd.metrics.figures import Figures, Storage, Training
from spamd.metrics.gauges import stored_gauges
from spamd.metrics.live import LOCK_SECONDS, Live
from spamd.metrics.progress import learning_progress
from spamd.metrics.signers import suggested_signers
from spamd.model.manifest import Manifest
from spamd.policy.actions import Action
from spamd.quarantine.layout import MEGABYTE
from spamd.store.events import Reason, Unshared
from spamd.store.hosts import SILENT_SECONDS
from spamd.text import printable

_BAR_WIDTH = 30
_MOST_UNSHARED = 10
_REPORTED_AS = {"spam": "as spam", "ham": "as real"}
_WHY_PERSONAL = {
    "spam": "it is from a list or a sender that others may want",
    "ham": "it is just like spam, and no other user has rescued that sender",
}
_WHY_UNSHARED: dict[str, str] = {
    Reason.MUTED: "it is the ordinary mail of a list, which is now tagged for them",
    Reason.OVERRULED: "somebody else has since said the opposite of the same mail",
    Reason.UNFILED: "most tagged mail lies in inboxes, so no rule seems to file it into Junk",
}


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="One JSON object, with the samples that /metrics has.")
def command(as_json: bool) -> int:
    """Show how well the filter works, and what needs attention.

    The exit status is 69 if the daemon is down.
    """
    config, now = current_config(), time.time()
    site = Subject(config, now)
    figures, running, attention = site.figures, site.daemon_answers, needs_attention(site)
    status = os.EX_UNAVAILABLE if running is False else os.EX_OK
    unshared = figures.training.unshared if figures.training else []
    if as_json:
        samples = [
            {"name": sample.name, "labels": sample.labels, "value": float(sample.value)}
            for family in stored_gauges(figures, now)
            for sample in family.samples
        ]
        model = figures.manifest.version if figures.manifest else None
        report = {"daemon": running, "model": model, "attention": attention, "samples": samples}
        learning = {"learning": learning_progress(figures), "unshared": [row._asdict() for row in unshared]}
        click.echo(json.dumps(report | learning | {"suggested_signers": suggested_signers(config)}))
        return status
    for line in _story(config, figures, running, now):
        click.echo(printable(line, 1000))
    click.echo("\nNeeds attention" if attention else "\nNothing needs attention.")
    for concern in attention:
        click.echo(f"  - {printable(concern, 1000)}")
    return status


def _story(config: Config, figures: Figures, running: bool | None, now: float) -> Iterator[str]:
    daemon = {True: "answers", False: "does not answer", None: "may not be probed by this user"}[running]
    yield f"Daemon      {daemon} on {config.sockets}"
    yield f"Profile     {config.profile}{_mode(config)}"
    unreadable = dict.fromkeys(figures.problems, "cannot be read")
    yield f"Model       {unreadable.get('model') or _model(figures.manifest, now)}"
    yield f"Training    {unreadable.get('training') or _training(figures.training, now)}"
    if "training" not in unreadable:
        for number, sentence in enumerate(learning_progress(figures)):
            yield f"{'' if number else 'Learning':<12}{sentence}"
    if figures.quarantine:
        yield f"Quarantine  {_quarantine(figures.quarantine)}"
    yield from _hosts(config)
    yield from _errors(figures)
    if figures.live:
        yield from ("", *_live(config, figures.live, now))
    if figures.training and figures.training.unshared:
        yield from ("", *_unshared(figures.training.unshared))
    if signers := suggested_signers(config):
        yield from ("", "Recent mail in your own name counted as forged, and was signed by")
        yield from (f"  {signer}: {count:,}" for signer, count in signers.items())
        yield "  If one is a service that sends for you, add it to dns.trusted_signers. Forgers can sign too."


def _hosts(config: Config) -> Iterator[str]:
    with suppress(SpamdError):  # A health check reports it.
        for number, host in enumerate(all_hosts(config, LOCK_SECONDS)):
            state = "up" if host.silent < SILENT_SECONDS else f"last heard of {_ago(host.silent)}"
            yield f"{'' if number else 'Hosts':<12}{host.name}, release {host.release}: {state}"


def _errors(figures: Figures) -> Iterator[str]:
    """Yield the tables of errors, first the one that best predicts tomorrow's mail."""
    confusions, tables = figures.confusions(), {}
    live = "Live decisions against people's labels, and the folders of users who sort their mail"
    if "feedback" in confusions and figures.has_live_rates:
        tables[live] = confusions["feedback"]
    if figures.training and figures.training.fresh:
        tables["Newly labelled mail, scored by the model from before it came"] = figures.training.fresh
    for number, (title, rows) in enumerate(tables.items()):
        yield from ("", title if number else f"What to expect. {title}", *error_table(rows))
    if "holdout" in confusions:
        yield from ("", "Held-out mail of the active model", *error_table(confusions["holdout"]))
        if live in tables:
            yield "  Nobody labels the spam that was caught, so this has little spam, and the hardest."
        else:
            yield "  Expect worse of fresh mail: this is tested among mail of its own time, and spam changes."
        if not tables:
            yield "  `spamdctl eval` replays your mail in order of arrival, which shows by how much."
    if "feedback" in confusions and live not in tables:
        yield from (
            "",
            f"{live}. So far these are mostly the corrections",
            *error_table(confusions["feedback"]),
        )
    if confusions:
        yield "  λ is how many passed spams one blocked real message is worth. The total cost ratio (TCR) is"
        yield "  how many times less the errors cost than having no filter."


def _unshared(rows: list[Unshared]) -> Iterator[str]:
    yield "Reports that are not shared with other users"
    for user, reason, label, count in rows[:_MOST_UNSHARED]:
        what = f"{count:,} {'message' if count == 1 else 'messages'}"
        if reason == Reason.UNFILED:
            yield f"  {user} has read {what} that we tagged. That counts for nobody: {_WHY_UNSHARED[reason]}."
        else:
            reported = f"{user} reported {what} {_REPORTED_AS[label]}"
            why = _WHY_UNSHARED.get(reason, _WHY_PERSONAL[label])
            yield f"  {reported}. That holds for them alone: {why}."
    if len(rows) > _MOST_UNSHARED:
        yield f"  ...and {len(rows) - _MOST_UNSHARED:,} more: see spamdctl labels list"
    yield "  To vouch for a user's reports: spamdctl labels share --user NAME"


def _mode(config: Config) -> str:
    if config.milter.shadow:
        return ", in shadow mode"
    but_rules = ", except by rules" if config.policy.harshest_rule_action not in (None, "tag") else ""
    return f", tagging only{but_rules}" if config.policy.harshest_action == "tag" else ""


def _ago(seconds: float) -> str:
    unit, length = ("days", DAY) if seconds >= 2 * DAY else ("h", 3600) if seconds >= 7200 else ("min", 60)
    return f"{max(seconds, 0) // length:.0f} {unit} ago"


def _model(manifest: Manifest | None, now: float) -> str:
    if manifest is None:
        return "none"
    if not manifest.ham:
        return f"{manifest.version}: the shipped weights"
    age = _ago(now - manifest.created)
    return f"{manifest.version}, trained {age} on {manifest.ham:,} real messages and {manifest.spam:,} spam"


def _training(training: Training | None, now: float) -> str:
    if training is None:
        return "no run on record"
    last = training.last
    return f"{_ago(now - last.started)}: {last.outcome.replace('_', ' ')}; last gate result: {training.gate}"


def _quarantine(storage: Storage) -> str:
    counts = ", ".join(f"{count:,} {state}" for state, count in storage.usage.messages.items())
    return f"{counts}; {storage.usage.size / MEGABYTE:,.1f} of {storage.limit / MEGABYTE:,g} MB"


def _live(config: Config, live: Live, now: float) -> Iterator[str]:
    period = f"Last {config.metrics.window_days:g} days"
    if not live.taken or live.last_message is None:
        yield f"{period}: no mail"
        return
    yield f"{period}: {live.taken.total():,} messages, the latest {_ago(now - live.last_message)}"
    yield "  " + ", ".join(f"{live.taken[action]:,} {action}" for action in Action)
    yield (
        "  in the error rates: {labelled:,} labelled, {assumed:,} assumed right; left out: {pending:,} "
        "pending, {unchecked:,} unchecked, {unreviewed:,} held and unreviewed, {unscored:,} unscored"
    ).format_map(live.standings)
    if live.guarded_share is not None:
        yield f"  the guard softened the action on {live.guarded_share:.1%}"
        yield "  spam probability:"
        for band, count in live.bands.items():
            bar = "#" * round(_BAR_WIDTH * count / max(live.bands.values()))
            yield f"  {band:>12}  {count:>7,}  {bar}".rstrip()
