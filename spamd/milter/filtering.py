"""What a milter does with one message. Whatever fails on the way, the message is delivered."""

import time

from msgspec.structs import replace

from spamd.cluster.site import may_have_several_hosts
from spamd.engine import Decision, unscored
from spamd.logins.watch import Watch
from spamd.milter import edits
from spamd.milter.edits import CONTINUE, DISCARD, REJECT, Context
from spamd.milter.events import Addressed, Released, describe, log
from spamd.milter.jobs import Answer
from spamd.milter.outgoing import OutgoingMail
from spamd.milter.screening import Screening
from spamd.milter.split import as_shown_to, softened, split, with_notices
from spamd.milter.transaction import Recipient, Transaction, Trust
from spamd.policy.actions import Action
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Copy, Holder
from spamd.quarantine.tokens import TOKEN_HEADER, redeem_token


class Filter:
    def __init__(self, screening: Screening, watch: Watch) -> None:
        self.screening = screening
        self.config = config = screening.config
        self._trust = Trust(config)
        self._holder = Holder(config)
        self._outgoing = OutgoingMail(config, watch, screening.events)

    def begin(self, context: Context, mail: Transaction) -> int:
        """Return the reply to MAIL FROM."""
        if mail.login:
            return self._outgoing.begin(context, mail)
        if not mail.is_probe:
            self.screening.check_envelope(mail)
        return CONTINUE

    def addressed(self, mail: Transaction) -> None:
        if self._trust.is_outgoing(mail):
            mail.check = None
        elif not mail.is_probe:
            self.screening.events.send(Addressed([to.text for to in mail.recipients]))

    def headers_ended(self, mail: Transaction) -> None:
        if not mail.has_token:
            local = (to.text for to in mail.recipients if self._trust.is_local(to, mail))
            self.screening.check_headers(mail, local)

    def conclude(self, context: Context, mail: Transaction) -> int:
        """Return the reply to the end of the message."""
        try:
            mail.spool.finish()
            whole = True
        except OSError as error:
            self.screening.fault("spool", mail, str(error))
            whole = False
        if whole and mail.has_token and self._let_release_through(context, mail):
            return CONTINUE
        if self._trust.is_outgoing(mail):
            return self._outgoing.conclude(
                context, mail, whole, is_spam=lambda: self.screening.score(mail).decision.verdict == "spam"
            )

        answer = self.screening.score(mail) if whole else Answer(unscored("SPOOL_FAILED"))
        if self.config.milter.shadow or mail.is_probe:
            marks = edits.verdict_headers(answer.decision, mail.id, own_prefix=self.config.milter.shadow)
            edits.add_headers(context, mail, marks)
            decision, reply = answer.decision, CONTINUE
        else:
            decision, reply = self._act(context, mail, answer)
        if not mail.is_probe:
            self.screening.record(mail, answer, decision)
        return reply

    def _let_release_through(self, context: Context, mail: Transaction) -> bool:
        """Tell whether our own quarantine has released this message. If so, delete its token."""
        leftovers = redeem_token(self.config, mail.addresses, mail.spool.reader(), mail.whole_head)
        # The next host may be one of ours, and needs the token.
        goes_on = may_have_several_hosts(self.config) and not all(
            to.has_mailbox_here for to in mail.recipients
        )
        for name, index in leftovers:
            if not (goes_on and name == TOKEN_HEADER):
                context.chgheader(name, index, None)
        if leftovers:
            self.screening.events.send(Released())
            log(f"{mail.queue_id}: released {mail.parties}")
        else:
            # A false token must not spare a message the checks that a release skips.
            mail.has_token = False
            self.headers_ended(mail)
        return bool(leftovers)

    def _act(self, context: Context, mail: Transaction, answer: Answer) -> tuple[Decision, int]:
        """Carry out the decision. Return it as it was carried out, and the reply."""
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
                self.screening.fault("quarantine", mail, f"tagged instead: {describe(error)}")
                tagging = softened(decision, Action.TAG, "QUARANTINE_FAILED")
                return self._set_apart(context, mail, replace(answer, decision=tagging))
            if parts.staying:
                self.screening.fault(
                    "split", mail, f"all get the mildest outcome, {decision.action}: {describe(error)}"
                )
                return softened(decision, decision.action, "SPLIT_FAILED"), mail.recipients
            self.screening.fault("quarantine", mail, f"tagged and delivered instead: {describe(error)}")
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
        """Write the message to disk and sync it, or raise. Each group of `copied_for` shares a copy."""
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
                self.screening.fault("header_flood", mail, "too many forged headers to delete them all")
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
