"""One message: check its sender, score it, act on it, report it. Whatever fails on the way, it is delivered.

This runs on libmilter's threads, which numpy does not survive, so the scoring happens in other processes.
"""

import os
import time

from msgspec.structs import replace

from spamd.cluster.site import may_have_several_hosts
from spamd.config import Config
from spamd.engine import Decision, Envelope, unscored
from spamd.learning.traps import keep_trapped
from spamd.logins.watch import Watch
from spamd.metrics.decision_log import LoggedDecision, Particulars
from spamd.milter import edits
from spamd.milter.edits import CONTINUE, DISCARD, REJECT, Context
from spamd.milter.events import Addressed, Events, Filtered, Released, describe, log
from spamd.milter.jobs import Answer, Job, JobQueue
from spamd.milter.outgoing import OutgoingMail
from spamd.milter.split import as_shown_to, softened, split, with_notices
from spamd.milter.transaction import Recipient, Transaction, Trust, encodable
from spamd.policy.actions import Action
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Copy, Holder
from spamd.quarantine.tokens import TOKEN_HEADER, redeem_token
from spamd.sender.checker import Checker
from spamd.sender.findings import Findings


class Filter:
    def __init__(
        self, config: Config, checker: Checker, jobs: JobQueue, events: Events, watch: Watch
    ) -> None:
        self.config = config
        self.checker = checker
        self._jobs = jobs
        self._events = events
        self._trust = Trust(config)
        self._holder = Holder(config)
        self._outgoing = OutgoingMail(config, watch, events)

    @property
    def longest_wait(self) -> float:
        """In seconds, from the end of a message to its score."""
        dns = self.config.dns
        return self.config.milter.deadline_seconds + dns.timeout_seconds * dns.checks

    def begin(self, context: Context, mail: Transaction) -> int:
        """Return the reply to MAIL FROM."""
        if mail.login:
            return self._outgoing.begin(context, mail)
        has_checks = self.config.dns.checks or self.config.trusted_authserv_ids
        if has_checks and not mail.is_probe:
            peer = mail.peer
            mail.check = self.checker.begin(
                peer.client,
                peer.helo,
                encodable(mail.sender),
                mail.tls,
                peer.server_name,
                peer.server_address,
            )
        return CONTINUE

    def addressed(self, mail: Transaction) -> None:
        if self._trust.is_outgoing(mail):
            mail.check = None
        elif not mail.is_probe:
            self._events.send(Addressed([to.text for to in mail.recipients]))

    def headers_ended(self, mail: Transaction) -> None:
        if mail.check and not mail.has_claim:
            local = (to.text for to in mail.recipients if self._trust.is_local(to, mail))
            mail.check.headers(bytes(mail.head), {address.rpartition("@")[2] for address in local})

    def conclude(self, context: Context, mail: Transaction) -> int:
        """The reply for the MTA."""
        try:
            mail.spool.finish()
            whole = True
        except OSError as error:
            self._fault("spool", mail, str(error))
            whole = False
        if whole and mail.has_claim and self._let_release_through(context, mail):
            return CONTINUE
        mail.id = os.urandom(8).hex()
        if self._trust.is_outgoing(mail):
            return self._outgoing.conclude(
                context, mail, whole, is_spam=lambda: self._score(mail).decision.verdict == "spam"
            )

        answer = self._score(mail) if whole else Answer(unscored("SPOOL_FAILED"))
        if self.config.milter.shadow or mail.is_probe:
            marks = edits.verdict_headers(answer.decision, mail.id, own_prefix=self.config.milter.shadow)
            edits.add_headers(context, mail, marks)
            decision, reply = answer.decision, CONTINUE
        else:
            decision, reply = self._act(context, mail, answer)
        if not mail.is_probe:
            self._keep_if_trapped(mail, decision)
            self._report(mail, answer, decision)
        return reply

    def _keep_if_trapped(self, mail: Transaction, decision: Decision) -> None:
        """Training finds a trap's held mail in the quarantine, and needs a copy of what is delivered."""
        trapped = [each.action for each in decision.outcomes if "SPAM_TRAP" in each.reasons]
        is_held = not (self.config.milter.shadow or self.config.quarantine.use_hold_queue)
        if trapped and not (is_held and any(action.severity > Action.TAG.severity for action in trapped)):
            try:
                keep_trapped(self.config, mail.id, mail.spool.reader())
            except OSError as error:
                log(f"{mail.queue_id}: this mail to a spam trap will not be learned: {describe(error)}")

    def _let_release_through(self, context: Context, mail: Transaction) -> bool:
        """Whether it is the site's own quarantine that sends this."""
        leftovers = redeem_token(self.config, mail.addresses, mail.spool.reader(), mail.whole_head)
        # The next host may be one of ours, and needs the token.
        goes_on = may_have_several_hosts(self.config) and not all(
            to.has_mailbox_here for to in mail.recipients
        )
        for name, index in leftovers:
            if not (goes_on and name == TOKEN_HEADER):
                context.chgheader(name, index, None)
        if leftovers:
            self._events.send(Released())
            log(f"{mail.queue_id}: released {mail.parties}")
        else:
            # A false claim must not spare a message the checks that a release skips.
            mail.has_claim = False
            self.headers_ended(mail)
        return bool(leftovers)

    def _score(self, mail: Transaction) -> Answer:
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
        self._fault(cause, mail, explanation)
        return Answer(unscored(cause.upper()))

    def _act(self, context: Context, mail: Transaction, answer: Answer) -> tuple[Decision, int]:
        """The decision as it was carried out, and the reply."""
        decision = answer.decision
        if decision.action is Action.QUARANTINE and self.config.quarantine.use_hold_queue:
            context.quarantine(f"spam (id={mail.id})")
            decision = softened(decision, Action.QUARANTINE)
            # Headers stay on mail released from the hold queue, and the usual ones would send it to Junk.
            self._mark(context, mail, answer, as_shown_to(decision, mail.recipients), own_prefix=True)
            return decision, CONTINUE
        decision, staying = self._set_apart(context, mail, answer)
        if staying:
            self._mark(context, mail, answer, as_shown_to(decision, staying), own_prefix=False)
            return decision, CONTINUE
        if decision.action is not Action.REJECT:
            return decision, DISCARD
        context.setreply("550", "5.7.1", f"Message refused as spam (id={mail.id})")
        return decision, REJECT

    def _set_apart(
        self, context: Context, mail: Transaction, answer: Answer
    ) -> tuple[Decision, list[Recipient]]:
        """Hold the message, or queue a tagged copy, for those whose outcome it is. The rest stay."""
        decision = answer.decision
        if decision.action is not Action.REJECT:
            # The sender is told that it was taken, so nobody can reject it. The hold queue takes all or none.
            decision = softened(
                decision, Action.TAG if self.config.quarantine.use_hold_queue else Action.QUARANTINE
            )
        parts = split(decision, mail.recipients)
        if mail.forged and parts.staying and edits.is_flooded(mail):
            # The spool is without them, so all who are to get the message get a copy of that.
            try:
                self._keep(mail, answer, decision, parts.held, [parts.staying, parts.tagged])
                return decision, []
            except Exception as error:
                log(f"{mail.queue_id}: no copy without its forged headers can be sent: {describe(error)}")
        if not (parts.held or parts.tagged):
            return decision, parts.staying
        try:
            leaving = edits.removable(mail, parts.held + parts.tagged) if parts.staying else []
            self._keep(mail, answer, decision, parts.held, [parts.tagged])
        except Exception as error:
            if parts.staying and parts.held:
                # A tagged copy needs no room in the quarantine.
                self._fault("quarantine", mail, f"tagged instead: {describe(error)}")
                tagging = softened(decision, Action.TAG, "QUARANTINE_FAILED")
                return self._set_apart(context, mail, replace(answer, decision=tagging))
            if parts.staying:
                self._fault(
                    "split", mail, f"all get the mildest outcome, {decision.action}: {describe(error)}"
                )
                return softened(decision, decision.action, "SPLIT_FAILED"), mail.recipients
            self._fault("quarantine", mail, f"tagged and delivered instead: {describe(error)}")
            return softened(decision, Action.TAG, "QUARANTINE_FAILED"), mail.recipients
        for recipient in leaving:
            context.delrcpt(recipient)
        return decision, parts.staying

    def _keep(
        self,
        mail: Transaction,
        answer: Answer,
        decision: Decision,
        held_for: list[Recipient],
        copied_for: list[list[Recipient]],
    ) -> None:
        """On disk and synced, or not at all. Each group of `copied_for` shares a copy."""
        groups = list(filter(None, copied_for))
        held = as_shown_to(decision, held_for or groups[0])
        record = Record(
            id=mail.id,
            time=time.time(),
            action=(Action.REJECT if decision.action is Action.REJECT else Action.QUARANTINE).value,
            sender=mail.sender,
            recipients=tuple(to.address for to in held_for),
            outside=tuple(to.address for to in held_for if not self._trust.is_local(to, mail)),
            log_odds=held.log_odds,
            model=held.model,
            reasons=held.reasons,
            client=mail.peer.client,
            helo=mail.peer.helo,
            client_name=mail.peer.name,
            queue_id=mail.queue_id,
            results=answer.results or "",
        )
        copies = []
        for group in groups:
            shown = as_shown_to(decision, group)
            marks = edits.verdict_headers(shown, mail.id, own_prefix=False)
            subject, notes = self._tagged_subject(mail, shown)
            copies.append(Copy(tuple(to.address for to in group), marks + notes, subject))
        self._holder.hold(with_notices(record, decision, held_for), mail.spool.reader(), copies)

    def _mark(
        self, context: Context, mail: Transaction, answer: Answer, shown: Decision, *, own_prefix: bool
    ) -> None:
        if mail.forged:
            edits.delete_forged(context, mail)
            if edits.is_flooded(mail):
                self._fault("header_flood", mail, "too many forged headers to delete them all")
        if answer.results:
            edits.add_headers(context, mail, [("Authentication-Results", answer.results)], on_top=True)
        edits.add_headers(context, mail, edits.verdict_headers(shown, mail.id, own_prefix=own_prefix))
        subject, notes = self._tagged_subject(mail, shown)
        if subject:
            edits.add_headers(context, mail, notes)
            edits.set_subject(context, mail, subject)

    def _tagged_subject(self, mail: Transaction, shown: Decision) -> tuple[str | None, list[edits.Header]]:
        tag = self.config.milter.subject_tag
        return edits.tagged_subject(mail, tag.strip()) if tag and shown.action is Action.TAG else (None, [])

    def _report(self, mail: Transaction, answer: Answer, decision: Decision) -> None:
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
        self._events.send(Filtered(logged, seconds))
        log(_summary(mail, decision, taken, seconds))

    def _fault(self, cause: str, mail: Transaction, explanation: str) -> None:
        self._events.fault(cause, f"{mail.queue_id}: {explanation}")


def _summary(mail: Transaction, decision: Decision, taken: Action, seconds: float) -> str:
    """What a sender wrote comes last, where it cannot pose as an earlier field."""
    score, probability = edits.figures(decision)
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
