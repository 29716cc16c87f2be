"""The process that talks to the MTA.

libmilter calls us on threads of its own, and up to the end of a message we only collect what the MTA says.
The main thread takes orders and keeps watch.
"""

import threading
import time
from dataclasses import dataclass

import milter

from spamd.config import Config
from spamd.logins.watch import Watch
from spamd.milter.edits import ACCEPT, CONTINUE, NOREPLY, Context
from spamd.milter.events import DnsHealth, Events, describe, log
from spamd.milter.filtering import Filter
from spamd.milter.footprint import shrink_thread_stacks
from spamd.milter.jobs import JobQueue
from spamd.milter.listener import Listener
from spamd.milter.screening import Screening
from spamd.milter.spamc.conversation import Conversation
from spamd.milter.spamc.listener import SpamcListener
from spamd.milter.transaction import Peer, Recipient, Transaction, address_in, login_in
from spamd.milter.workers import Retire, Settings, SupervisorLink
from spamd.sender.checker import Checker
from spamd.sender.findings import LIST_STATES, Health, ListState
from spamd.sender.memory import Memory

_DISK_SECONDS = 2
_PROBE_SECONDS = 1
# Mail that is under way at a reload goes on with the checks that it began.
_LAST_CHECK_SECONDS = 30
_SUBMISSION_PORTS = ("465", "587")
_LAST_REPLY_SECONDS = 0.1
_ACTIONS = milter.ADDHDRS | milter.CHGHDRS | milter.DELRCPT | milter.QUARANTINE | milter.SETSYMLIST
# Postfix holds back an event that has no reply. MAIL keeps one, or a stop would not know of the message.
# So does DATA: over TCP, the headers would otherwise wait 40 ms for its delayed acknowledgement.
_PROTOCOL = (
    milter.P_NOUNKNOWN
    | milter.P_NR_HELO
    | milter.P_NR_RCPT
    | milter.P_NR_HDR
    | milter.P_NR_EOH
    | milter.P_NR_BODY
    | milter.P_HDR_LEADSPC
)
_MACROS = {
    milter.M_CONNECT: "v j {if_addr} {daemon_addr} {daemon_port}",
    milter.M_ENVFROM: "{auth_authen} {tls_version}",
    milter.M_ENVRCPT: "{rcpt_mailer} {rcpt_host}",
    milter.M_DATA: "i",
    milter.M_EOM: "i",
}


@dataclass(slots=True)
class _Session:
    peer: Peer
    connect_reply: int
    mail: Transaction | None = None


class MilterProcess:
    """The supervisor makes it and registers its callbacks; a forked worker runs it."""

    _screening: Screening
    _filter: Filter
    _memory: Memory
    _watch: Watch

    def __init__(self, listener: Listener, spamc: SpamcListener, jobs: JobQueue, events: Events) -> None:
        self._listener = listener
        self._spamc = spamc
        self._jobs = jobs
        self._events = events
        self._in_flight: set[Transaction] = set()
        self._closing = False
        self._health = Health()

    def run(self, config: Config, link: SupervisorLink) -> None:
        self._memory = Memory(config)
        self._watch = Watch(config)
        self._configure(config, Checker(config, self._memory))
        shrink_thread_stacks()
        self._spamc.serve(lambda client: Conversation(client, self._screening, self._in_flight).run())
        libmilter = threading.Thread(target=milter.main, daemon=True)
        libmilter.start()
        link.confirm()
        while libmilter.is_alive():
            if self._listener.answers(_PROBE_SECONDS) and not self._is_stuck():
                link.beat()
            self._report_dns()
            match link.next_order(_PROBE_SECONDS):
                case Settings(config=config):
                    self._apply(config)
                    link.confirm()
                case Retire():
                    self._memory.save(self._screening.checker.health(), at_once=True)
                    return self._drain(link)
        raise RuntimeError("libmilter has stopped")

    def _configure(self, config: Config, checker: Checker) -> None:
        self._screening = Screening(config, checker, self._jobs, self._events)
        self._filter = Filter(self._screening, self._watch)

    def _apply(self, config: Config) -> None:
        """Use a new config. Unless it changes the checks, the DNS cache and the tested lists are kept."""
        old = self._screening
        if config == old.config:
            return
        is_same = _keys_of_checks(config) == _keys_of_checks(old.config)
        checker = old.checker if is_same else Checker(config, self._memory)
        self._configure(config, checker)
        if checker is not old.checker:
            self._health = Health(self._health.resolver_ok)
            threading.Timer(_LAST_CHECK_SECONDS, old.checker.close).start()

    def _report_dns(self) -> None:
        before, health = self._health, self._screening.checker.health()
        self._health = health
        self._events.send(DnsHealth(health))
        self._memory.save(health)
        if health.resolver_ok != before.resolver_ok:
            log(
                "the resolver answers again"
                if health.resolver_ok
                else "the resolver fails: senders go unchecked"
            )
        for name, now in health.lists.items():
            if now.state not in ("untested", before.lists.get(name, ListState("")).state):
                ignored = "" if now.state == "ok" else "is ignored: it "
                log(f"DNS list {name} {ignored}{LIST_STATES[now.state]}")

    def _is_stuck(self) -> bool:
        """Tell whether a message has no reply well after its deadline, as when the disk hangs."""
        overdue = time.monotonic() - self._screening.longest_wait - _DISK_SECONDS
        return any(mail.ended < overdue for mail in set(self._in_flight))

    def _drain(self, link: SupervisorLink) -> None:
        """Finish the mail under way. Mail that arrives meanwhile is filtered too, with a shorter wait."""
        self._await_mail_in_flight(self._screening.config.milter.drain_seconds, link)
        self._listener.close()
        self._spamc.close()
        self._closing = True
        time.sleep(_LAST_REPLY_SECONDS)
        self._await_mail_in_flight(self._screening.longest_wait, link)
        # libmilter sends a verdict after our callback has returned.
        time.sleep(_LAST_REPLY_SECONDS)

    def _await_mail_in_flight(self, seconds: float, link: SupervisorLink) -> None:
        messages, deadline = set(self._in_flight), time.monotonic() + seconds
        while not messages.isdisjoint(self._in_flight) and time.monotonic() < deadline:
            link.beat()
            time.sleep(0.02)

    def register(self) -> None:
        """Give libmilter our callbacks. Call this once, before forking."""
        milter.set_connect_callback(self._connect)
        milter.set_helo_callback(_helo)
        milter.set_envfrom_callback(self._mail)
        milter.set_envrcpt_callback(_recipient)
        milter.set_header_callback(_header)
        milter.set_eoh_callback(self._end_of_headers)
        milter.set_body_callback(_body)
        milter.set_eom_callback(self._end)
        milter.set_abort_callback(self._abort)
        milter.set_close_callback(self._abort)
        # The default is a 451. pymilter itself raises on a host or HELO name that is not UTF-8.
        milter.set_exception_policy(CONTINUE)
        milter.set_flags(_ACTIONS)
        milter.register("spamd-milter", negotiate=self._negotiate, data=self._data)

    def _negotiate(self, context: Context, offer: list[int]) -> int:
        # With a reply we hear of a connection at once, and the look-ups of its client can start.
        wanted = _PROTOCOL if self._screening.config.dns.checks else _PROTOCOL | milter.P_NR_CONN
        actions, protocol = offer[0] & _ACTIONS, offer[1] & wanted
        offer[:] = actions, protocol, 0, 0
        peer = Peer(
            keeps_space=bool(protocol & milter.P_HDR_LEADSPC),
            removes_recipients=bool(actions & milter.DELRCPT),
        )
        context.setpriv(_Session(peer, NOREPLY if protocol & milter.P_NR_CONN else CONTINUE))
        if actions & milter.SETSYMLIST:
            for stage, macros in _MACROS.items():
                context.setsymlist(stage, macros)
        return CONTINUE

    def _connect(self, context: Context, name: str, _family: int, address: object) -> int:
        session: _Session = context.getpriv()
        peer = session.peer
        peer.client = address[0] if isinstance(address, tuple) else ""
        peer.name = "" if name.startswith("[") or name == "unknown" else name
        peer.server_name = _macro(context, "j")
        # Sendmail's {daemon_addr} is where it listens, often 0.0.0.0. Postfix has no {if_addr}.
        peer.server_address = _macro(context, "{if_addr}") or _macro(context, "{daemon_addr}")
        # Sendmail gives a bare version number, Postfix its name first, which a site may have changed.
        peer.is_postfix = not _macro(context, "v")[:1].isdigit()
        # The DNS lists need not learn where our users are. Nor `doctor`, which names no server.
        if peer.server_name and _macro(context, "{daemon_port}") not in _SUBMISSION_PORTS:
            self._screening.checker.connected(peer.client)
        return session.connect_reply

    def _mail(self, context: Context, sender: bytes, *_options: bytes) -> int:
        self._abort(context)
        if self._closing:
            return ACCEPT
        session = context.getpriv()
        login = login_in(_macro(context, "{auth_authen}"), session.peer)
        mail = session.mail = Transaction(self._screening.config, session.peer, address_in(sender), login)
        mail.is_probe = bool(_macro(context, "{spamd_probe}"))
        mail.tls = bool(_macro(context, "{tls_version}"))
        self._in_flight.add(mail)
        if (reply := self._filter.begin(context, mail)) != CONTINUE:
            self._forget(session, mail)
        return reply

    def _data(self, context: Context) -> int:
        mail = context.getpriv().mail
        mail.data_begun = True
        mail.queue_id = _macro(context, "i") or mail.queue_id
        self._filter.addressed(mail)
        return CONTINUE

    def _end_of_headers(self, context: Context) -> int:
        # Without this event, libmilter takes a message that has no headers for a protocol error, and stalls.
        mail = context.getpriv().mail
        mail.spool.write(b"\r\n")
        self._filter.headers_ended(mail)
        return NOREPLY

    def _end(self, context: Context) -> int:
        session = context.getpriv()
        mail = session.mail
        mail.ended = time.monotonic()
        try:
            mail.queue_id = _macro(context, "i") or mail.queue_id
            return self._filter.conclude(context, mail)
        except Exception as error:
            self._events.fault("internal", f"{mail.queue_id}: left to the MTA as it is: {describe(error)}")
            return CONTINUE
        finally:
            self._forget(session, mail)

    def _abort(self, context: Context) -> int:
        session = context.getpriv()
        if mail := session.mail:
            self._forget(session, mail)
            if mail.data_begun:
                self._events.fault(
                    "client_lost",
                    f"{mail.queue_id}: the message from {mail.peer.client or 'a client'} never ended: "
                    "the client stalled or vanished, or the MTA refused it",
                )
        return CONTINUE

    def _forget(self, session: _Session, mail: Transaction) -> None:
        session.mail = None
        mail.spool.close()
        self._in_flight.discard(mail)


def _keys_of_checks(config: Config) -> object:
    return config.dns, config.milter, config.trusted_authserv_ids


def _helo(context: Context, name: str) -> int:
    context.getpriv().peer.helo = name
    return NOREPLY


def _recipient(context: Context, address: bytes, *_options: bytes) -> int:
    mailer, next_hop = _macro(context, "{rcpt_mailer}").lower(), _macro(context, "{rcpt_host}").lower()
    context.getpriv().mail.recipients.append(Recipient(address_in(address), mailer, next_hop))
    return NOREPLY


def _header(context: Context, name: str, value: bytes) -> int:
    context.getpriv().mail.add_header(name, value)
    return NOREPLY


def _body(context: Context, chunk: bytes) -> int:
    context.getpriv().mail.spool.write(chunk)
    return NOREPLY


def _macro(context: Context, name: str) -> str:
    try:
        return context.getsymval(name) or ""
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
