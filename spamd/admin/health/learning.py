"""Checks the model, the labels and the training runs. The limits are those of the alert rules."""

from collections.abc import Iterator
from contextlib import suppress

from spamd.admin.findings import Finding, fault, fine, warning
from spamd.admin.health.subject import Subject
from spamd.admin.setup.services import TIMER
from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import SpamdError
from spamd.metrics.figures import costs_in_use
from spamd.metrics.live import LOCK_SECONDS, recent_misses
from spamd.store.database import reading
from spamd.store.runs import knows_model

_LONGEST_RUN_SECONDS = 6 * 3600
_LONGEST_PAUSE_DAYS = 3
_FEWEST_SPAM = 50


def check_model(site: Subject) -> Iterator[Finding]:
    manifest, policy = site.figures.manifest, site.config.policy
    if manifest is None:
        if "model" not in site.figures.problems:
            yield warning(
                "There is no model of this site's mail yet, so spam is only tagged.",
                "Training makes one from 20 real messages and 20 spams: spamd-train --ham PATH --spam PATH",
            )
        return
    version, days = manifest.version, (site.now - manifest.taught) / DAY
    if _is_orphaned(site.config, version):
        yield fault(
            f"The database is not the one that model {version} was trained from: its labels have been lost.",
            "Bring them back with `spamdctl restore FILE`, or train on your mail again.",
        )
    if days > policy.stale_after_days:
        yield fault(
            f"Model {version} is stale: its newest label is {days:.0f} days old. Spam is only tagged.",
            "Run spamd-train. If it finds nothing new, list the users' folders in the config's `training`.",
        )
    elif manifest.converted:
        yield warning(
            f"Model {version} is from an earlier release, so spam is only tagged.",
            "The next training run replaces it, or run spamd-train now.",
        )
    elif manifest.tested_ham < policy.min_tested_ham and policy.harshest_action != "tag":
        yield warning(
            f"Spam is only tagged until the model is tested on {policy.min_tested_ham:,} distinct real "
            f"messages; so far {manifest.tested_ham:,}.",
            "Each training run adds to them.",
        )
    else:
        yield fine(f"Model {version} can be read, and its newest label is {days:.0f} days old.")


def check_mistakes(site: Subject) -> Iterator[Finding]:
    config, figures = site.config, site.figures
    source = "feedback" if figures.has_live_rates else "holdout"
    for cost, row in figures.confusions().get(source, {}).items():
        tcr = row.tcr(cost)
        if cost in costs_in_use(config) and row.spam >= _FEWEST_SPAM and tcr is not None and tcr < 1:
            yield warning(
                "The filter's mistakes cost more than having no filter would: it caught "
                f"{row.blocked_ham:,} of {row.ham:,} real messages and missed {row.passed_spam:,} of "
                f"{row.spam:,} spams, if one real message is worth {cost:,} spams (TCR {tcr:.2f}, {source}).",
                "Look for wrong labels, or run `spamdctl eval` to choose a milder profile.",
            )
    if figures.has_live_rates:
        missed, spam = recent_misses(config, site.now)
        if spam >= _FEWEST_SPAM and 2 * missed > spam:
            yield warning(
                f"The model has lately missed {missed:,} of the {spam:,} spams of users who sort their mail.",
                "Each training run learns from their reports; run spamd-train to see what it makes of them.",
            )


def check_labels(site: Subject) -> Iterator[Finding]:
    if (training := site.figures.training) is None:
        return
    if training.pending:
        yield warning(
            f"{training.pending:,} labels are pending review.",
            "See spamdctl labels list, then labels accept or discard.",
        )
    # A quiet run follows a bad one, so the last run alone would soon hide this.
    gated, active = training.gated, site.figures.manifest
    if gated and gated.gate == "refused" and active and active.created < gated.started:
        yield warning(
            f"The gate refused model {gated.version}, so the one before it stays in use: {gated.reason}.",
            "Undo the bad labels (spamdctl labels), or overrule the gate (spamdctl model activate).",
        )


def check_campaigns(site: Subject) -> Iterator[Finding]:
    for campaign in site.figures.campaigns:
        yield warning(
            f"{campaign.users:,} users have reported one campaign as spam within a day.",
            f"See who else has it: spamdctl recall {campaign.id} --similar",
        )


def check_last_training(site: Subject) -> Iterator[Finding]:
    if site.figures.training is None:
        return
    last = site.figures.training.last
    seconds, by_hand = site.now - last.started, "Run spamd-train by hand to see its whole report."
    if last.outcome == "failed":
        yield warning(f"The last training run failed: {last.reason}", by_hand)
    elif last.outcome == "running" and seconds > _LONGEST_RUN_SECONDS:
        yield warning("The last training run never finished.", by_hand)
    if seconds > _LONGEST_PAUSE_DAYS * DAY:
        yield fault(
            f"Training has not run for {seconds / DAY:.0f} days: its timer or cron job is not running.",
            f"Look at `systemctl status {TIMER} spamd-train`, or at cron's log and mail."
            if site.machine.has_systemd
            else "Look at cron's log and mail.",
        )
    else:
        yield fine(f"Training last ran {seconds / 3600:.0f} hours ago.")


def _is_orphaned(config: Config, version: str) -> bool:
    """Return whether the database knows nothing of this model. Another check reports an unreadable one."""
    with suppress(SpamdError), reading(config, LOCK_SECONDS) as db:
        return not knows_model(db, version)
    return False
