"""One client's request, and our reply. After any failure, the client delivers the message as it was."""

import math
import os
import socket
import time
from contextlib import suppress

from msgspec.structs import replace

from spamd.engine import Decision
from spamd.engine.reasons import in_words
from spamd.errors import DataError, NotPermittedError, SpamdError
from spamd.learning import submission
from spamd.learning.reports import LabelResult
from spamd.learning.server import caller_of, permitted_user
from spamd.mail.window import BLOCK_BYTES, Raw, as_raw
from spamd.milter import edits
from spamd.milter.events import Addressed, describe
from spamd.milter.jobs import Answer
from spamd.milter.screening import Screening
from spamd.milter.spamc import marking, protocol
from spamd.milter.spamc.envelope import fill_envelope
from spamd.milter.spamc.protocol import ProtocolError, Request
from spamd.milter.split import as_shown_to, softened
from spamd.milter.transaction import SMALL_BYTES, Peer, Transaction
from spamd.policy.actions import Action, mildest
from spamd.store.events import Label
from spamd.users import SITE

_LEARNED = (LabelResult.LEARNED, LabelResult.RELABELLED, LabelResult.FORGOTTEN)
_KNOWN = (LabelResult.KNOWN, LabelResult.PENDING, LabelResult.UNKNOWN)


class Conversation:
    def __init__(self, client: socket.socket, screening: Screening, in_flight: set[Transaction]) -> None:
        """A stop of the daemon waits for the mail that is `in_flight`."""
        self._client = client
        self._screening = screening
        self._config = screening.config
        self._in_flight = in_flight
        self._mail = Transaction(self._config, Peer(), "")

    def run(self) -> None:
        try:
            if request := self._receive():
                self._in_flight.add(self._mail)
                self._answer(request)
        except Exception as error:
            self._screening.fault("spamc", self._mail, f"no answer was given: {describe(error)}")
            status = error.exit_status if isinstance(error, SpamdError) else os.EX_SOFTWARE
            with suppress(OSError):
                self._client.sendall(protocol.failure(status, describe(error)))
        finally:
            self._in_flight.discard(self._mail)
            self._mail.spool.close()

    def _receive(self) -> Request | None:
        """Return None if the client asks nothing, as a check of the port does."""
        with self._client.makefile("rb") as stream:
            if not stream.peek(1):
                return None
            request = protocol.read_request(stream)
            if request.command not in ("PING", "SKIP"):
                for piece in protocol.read_message(stream, request):
                    self._mail.spool.write(piece)
        self._mail.spool.finish()
        return request

    def _answer(self, request: Request) -> None:
        if request.command == "PING":
            self._client.sendall(protocol.PONG)
        elif request.command == "TELL":
            self._client.sendall(protocol.success(*self._learn(request)))
        elif request.command != "SKIP":
            self._judge(request)

    def _judge(self, request: Request) -> None:
        mail, screening = self._mail, self._screening
        raw = as_raw(mail.spool.reader())
        head = raw[: min(marking.body_start(raw), SMALL_BYTES)]
        local_addresses = fill_envelope(mail, head, request.user)
        mail.ended = ended = time.monotonic()
        screening.events.send(Addressed(list(mail.texts)))
        screening.check_envelope(mail)
        screening.check_headers(mail, local_addresses)
        answer = screening.score(mail)
        # A client that reads slowly must not make the process look stuck.
        mail.ended = math.inf
        decision = shown = answer.decision
        if not self._config.milter.shadow:
            # All recipients share one copy, so they get the mildest outcome, and from us at most a tag.
            is_advised = request.command.startswith("REPORT") and decision.action is Action.REJECT
            why = "REJECT_ADVISED" if is_advised else "NO_MILTER"
            decision = softened(decision, mildest(decision.action, Action.TAG), why)
            shown = as_shown_to(decision, mail.recipients)
        self._send_verdict(request, answer, shown, raw, head)
        mail.ended = ended
        screening.record(mail, answer, _with_reason(decision, "SPAMC"))

    def _advice(self, answer: Answer) -> Action:
        if self._config.milter.shadow:
            return Action.ACCEPT
        return Action.TAG if answer.decision.action is Action.QUARANTINE else answer.decision.action

    def _send_verdict(self, request: Request, answer: Answer, shown: Decision, raw: Raw, head: bytes) -> None:
        advice = self._advice(answer)
        is_spam = advice is not Action.ACCEPT
        marks = edits.verdict_headers(shown, self._mail.id, own_prefix=self._config.milter.shadow)
        # The body is this text, and then the message from the end of `head` up to `end`.
        text, end = b"", len(head)
        if request.command in ("PROCESS", "HEADERS"):
            text = self._marked(head, marks, answer, is_spam)
            end = len(raw) if request.command == "PROCESS" else marking.body_start(raw)
        elif request.command == "SYMBOLS":
            text = ",".join(shown.reasons).encode()
        elif request.command == "REPORT" or (request.command == "REPORT_IFSPAM" and is_spam):
            text = protocol.report(advice, marks, list(map(in_words, shown.reasons)))
        self._client.sendall(protocol.verdict(request, shown, is_spam, len(text) + end - len(head)) + text)
        for start in range(len(head), end, BLOCK_BYTES):
            self._client.sendall(raw[start : min(start + BLOCK_BYTES, end)])

    def _marked(self, head: bytes, marks: list[edits.Header], answer: Answer, is_spam: bool) -> bytes:
        if self._config.milter.shadow:
            return marking.with_headers(head, marks)
        if len(head) == SMALL_BYTES:
            self._screening.fault("header_flood", self._mail, "too many headers to search for forged ones")
        head = marking.without_forged(head, self._mail)
        if is_spam and (tag := self._config.milter.subject_tag):
            head = marking.with_subject_tag(head, self._mail, tag.strip())
        results = [("Authentication-Results", answer.results)] if answer.results else []
        return marking.with_headers(head, results + marks)

    def _learn(self, request: Request) -> list[str]:
        """Hand the label to the socket for corrections, and return the headers that say what was done."""
        if self._client.family != socket.AF_UNIX:
            raise NotPermittedError(
                "TELL needs a unix socket in spamc.listen, where the caller is known; or use `spamdctl learn`"
            )
        # Unless told otherwise, spamc names the account that runs it. The admin's word holds for everyone.
        uid = caller_of(self._client)
        user = permitted_user(self._config, uid, SITE if (uid, request.user) == (0, "root") else request.user)
        label, raw = _label_in(request), self._mail.spool.reader().read()
        result = submission.submit(self._config, submission.Request(label, len(raw), user), raw)
        if result in _LEARNED:
            return ["DidRemove: local" if label == "forget" else "DidSet: local"]
        if result in _KNOWN:
            return []
        raise DataError(result.format(label=label))


def _label_in(request: Request) -> Label:
    kind = request.headers.get("message-class", "").lower()
    if "local" in request.headers.get("set", "") and kind in ("ham", "spam"):
        return "ham" if kind == "ham" else "spam"
    if "local" in request.headers.get("remove", ""):
        return "forget"
    raise ProtocolError("TELL needs `Set: local` with a Message-class of ham or spam, or `Remove: local`")


def _with_reason(decision: Decision, reason: str) -> Decision:
    outcomes = tuple(replace(each, reasons=(*each.reasons, reason)) for each in decision.outcomes)
    return replace(decision, reasons=(*decision.reasons, reason), outcomes=outcomes)
