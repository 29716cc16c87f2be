"""What the daemon does with any message, whichever protocol brought it: check, score and record it.

This runs on libmilter's threads, which numpy does not survive, so the scoring happens in other processes.
"""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from spamd.config import Config
from spamd.engine import Decision, Envelope, unscored
from spamd.learning.traps import keep_trapped
from spamd.metrics.decision_log import LoggedDecision, Particulars
from spamd.milter.edits import figures
from spamd.milter.events import Events, Filtered, describe, log
from spamd.milter.jobs import Answer, Job, JobQueue
from spamd.milter.transaction import Transaction, encodable
from spamd.policy.actions import Action
from spamd.sender.checker import Checker
from spamd.sender.findings import Findings


class Screening:
    """The steps for a message, in order: `check_envelope`, `check_headers`, `score` and `record`."""

    def __init__(self, config: Config, checker: Checker, jobs: JobQueue, events: Events) -> None:
        self.config = config
        self.checker = checker
        self.events = events
        self._jobs = jobs

    @property
    def longest_wait(self) -> float:
        """Return the most seconds that can pass from the end of a message to its score."""
        dns = self.config.dns
        return self.config.milter.deadline_seconds + dns.timeout_seconds * dns.checks

    def check_envelope(self, mail: Transaction) -> None:
        if self.config.dns.checks or self.config.trusted_authserv_ids:
            peer = mail.peer
            mail.check = self.checker.begin(
                peer.client,
                peer.helo,
                encodable(mail.sender),
                mail.tls,
                peer.server_name,
                peer.server_address,
            )

    def check_headers(self, mail: Transaction, local_addresses: Iterable[str]) -> None:
        if mail.check:
            mail.check.headers(bytes(mail.head), {address.rpartition("@")[2] for address in local_addresses})

    def score(self, mail: Transaction) -> Answer:
        """Return the answer for a finished spool. A fault is reported, and leaves the message unscored."""
        timeout = self.config.milter.deadline_seconds
        envelope = Envelope(encodable(mail.sender), mail.texts, mail.peer.client)
        # The spool lacks forged headers, which a signature may cover.
        job = Job(mail.id, envelope, bytes(mail.spool.unwritten), bytes(mail.head) if mail.forged else None)
        job.is_outgoing = bool(mail.login)
        check = mail.check

        def look_up(link_domains: list[str]) -> Findings:
            assert check
            check.links(link_domains)
            return check.wait()

        try:
            if check and self.checker.wants_links:
                return self._jobs.ask(job, timeout, mail.spool.file, look_up)
            return self._jobs.ask(
                replace(job, findings=check.wait()) if check else job, timeout, mail.spool.file
            )
        except TimeoutError:
            cause, explanation = "scorer_timeout", f"no score within {timeout:g} s"
        except EOFError:
            cause, explanation = "scorer_crashed", "the scorer died on this message"
        except Exception as error:
            cause, explanation = "internal", describe(error)
        self.fault(cause, mail, explanation)
        return Answer(unscored(cause.upper()))

    def record(self, mail: Transaction, answer: Answer, decision: Decision) -> None:
        """Log and count the decision as it was carried out."""
        self._keep_if_trapped(mail, decision)
        taken = Action.ACCEPT if self.config.milter.shadow else decision.action
        particulars = Particulars(
            encodable(mail.sender),
            mail.texts,
            mail.peer.client,
            mail.queue_id,
            answer.from_address,
            answer.message_id,
            answer.subject,
            fingerprint=answer.fingerprint,
        )
        seconds = time.monotonic() - mail.ended
        logged = LoggedDecision(mail.id, time.time(), answer.identity, decision, taken.value, particulars)
        self.events.send(Filtered(logged, seconds))
        log(_summary(mail, decision, taken, seconds))

    def fault(self, cause: str, mail: Transaction, explanation: str) -> None:
        self.events.fault(cause, f"{mail.queue_id}: {explanation}")

    def _keep_if_trapped(self, mail: Transaction, decision: Decision) -> None:
        """Keep a copy of a trap's mail for training, unless it is in the quarantine anyway."""
        trapped = [each.action for each in decision.outcomes if "SPAM_TRAP" in each.reasons]
        is_held = not (self.config.milter.shadow or self.config.quarantine.use_hold_queue)
        if trapped and not (is_held and any(action.severity > Action.TAG.severity for action in trapped)):
            try:
                keep_trapped(self.config, mail.id, mail.spool.reader())
            except OSError as error:
                log(f"{mail.queue_id}: this mail to a spam trap will not be learned: {describe(error)}")


def _summary(mail: Transaction, decision: Decision, taken: Action, seconds: float) -> str:
    """Return the line for the log. The sender's text comes last, so that it cannot pose as another field."""
    score, probability = figures(decision)
    instead = "" if taken is decision.action else f" would={decision.action}"
    actions = [outcome.action for outcome in decision.outcomes]
    if len(set(actions)) > 1:
        instead += " split=" + ",".join(f"{each}:{actions.count(each)}" for each in Action if each in actions)
    if rules := decision.rules:
        instead += f" rules={','.join(rules)}"
    return (
        f"{mail.queue_id}: id={mail.id} action={taken}{instead} verdict={decision.verdict} score={score} "
        f"probability={probability} model={decision.model or 'none'} "
        f"tests={','.join(decision.reasons) or 'none'} size={mail.spool.size} ms={seconds * 1000:.1f} "
        f"{mail.parties}"
    )
