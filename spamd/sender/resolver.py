"""A caching stub resolver on which checks run side by side, with no thread for each.

A check is a plain function of a `Task`. When it asks for an answer that has not come, the query is sent and
the function is left; it runs again from the top once the answer is there. So a check whose answers are all
cached ends on the caller's thread, and a library that blocks, such as pyspf, needs no change. Checks must
have no effects that cannot be repeated. A look-up that fails gives `FAILED`, never an exception.

Waking a thread costs more than reading a reply. So callers collect the replies that have come, and the
resolver's own thread rests between its rounds unless somebody is left waiting.
"""

import os
import select
import socket
import threading
import time
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from spamd.config.dns import DnsSection, resolver_address
from spamd.sender.wire import (
    FAILED,
    LONGEST_TTL,
    NO_SUCH_NAME,
    DnsAnswer,
    is_reply_to,
    is_truncated,
    query_wire,
    question_wire,
    read_reply,
)

_SYSTEM_CONFIG = Path("/etc/resolv.conf")
# Seconds after its first sending at which a query is sent again. An answer that is too late for its
# message is still cached for the next.
_RESEND_AFTER = (0.4, 1.2)
_QUERY_SECONDS = 4
_TICK_SECONDS = 0.1
_REST_SECONDS = 0.05
# A resolver nearby answers from its cache within this.
_PROMPT_SECONDS = 0.001
# How long a message waits for a resolver that has gone silent.
_GRACE_SECONDS = 0.02
# The MTA has only so many sessions. While this many wait for a slow resolver, further ones wait but briefly.
_MOST_LONG_WAITS = 32
_BRIEF_SECONDS = 0.25
_ROOT = ("", "NS")
_CACHE_BYTES = 3_000_000
_ENTRY_BYTES = 400
_MOST_QUERIES = 4000
_MOST_STREAMS = 16
# A new source port after this many queries, which a forger of answers would have to guess.
_QUERIES_PER_PORT = 32
# Bytes of answers that a check may go through, over all its runs. This bounds its CPU time.
_TASK_BYTES = 150_000
_MOST_EVENTS = 32

Question = tuple[str, str]
Value = TypeVar("Value")


class _Unanswered(BaseException):
    """Suspends a check. It is no Exception, so that it passes through a library's handlers."""


def resolver_addresses(settings: DnsSection) -> list[tuple[str, int]]:
    if named := settings.resolvers or os.environ.get("SPAMD_RESOLVERS", "").split():
        return list(map(resolver_address, named))
    addresses = []
    with suppress(OSError):
        for words in map(str.split, _SYSTEM_CONFIG.read_text(errors="replace").splitlines()):
            if len(words) > 1 and words[0] == "nameserver":
                with suppress(ValueError):
                    addresses.append(resolver_address(words[1]))
    # The C library has the same default.
    return addresses or [resolver_address("127.0.0.1")]


class Task(Generic[Value]):
    """One check. Its `value` is None until it has ended."""

    __slots__ = ("_answers", "_check", "_spent", "ended", "expired", "resolver", "value", "waiter")

    def __init__(self, resolver: "Resolver", check: Callable[["Task[Any]"], Value]) -> None:
        self.resolver = resolver
        self._check = check
        self._answers: dict[Question, DnsAnswer] = {}
        self._spent = 0
        self.value: Value | None = None
        self.ended = False
        self.expired = False
        self.waiter: _Waiter | None = None

    def lookup(self, name: str, kind: str, max_age: float = LONGEST_TTL) -> DnsAnswer:
        answer = self.glance(name, kind, max_age)
        self._spent += answer.size
        return answer if self._spent < _TASK_BYTES else FAILED

    def glance(self, name: str, kind: str, max_age: float = LONGEST_TTL) -> DnsAnswer:
        """Look up a name without counting the answer's size, for a caller that bounds its own work."""
        question = name.lower(), kind
        answer = self._answers.get(question) or self._ask(question, max_age)
        if isinstance(answer, _Query):
            answer.awaited_by.append(self)
            raise _Unanswered
        return answer

    def prefetch(self, names: Iterable[str], kind: str, max_age: float = LONGEST_TTL) -> None:
        """Send these queries now, so that they do not wait for one another."""
        for name in names:
            if (question := (name.lower(), kind)) not in self._answers:
                self._ask(question, max_age)

    def _ask(self, question: Question, max_age: float) -> "DnsAnswer | _Query":
        answer = self.resolver.ask(question, max_age, send=not self.expired)
        if isinstance(answer, _Query):
            answer.asked_by.add(self)
        else:
            self._answers[question] = answer
        return answer

    def receive(self, question: Question, answer: DnsAnswer) -> None:
        self._answers[question] = answer

    def run(self) -> None:
        if self.ended:
            return
        try:
            self.value = self._check(self)
        except _Unanswered:
            return
        except Exception:
            # A fault in one check leaves it unknown, and must not end the thread that all others need.
            self.resolver.outcomes["error"] += 1
        self.ended = True
        if self.waiter:
            self.waiter.task_ended()


def probe(task: Task[Any]) -> DnsAnswer:
    """Ask afresh for a record that exists, and that no sender controls."""
    return task.lookup(*task.resolver.known_record, max_age=0)


class _Waiter:
    def __init__(self, tasks: int) -> None:
        self._left = tasks
        self.all_ended = threading.Lock()
        self.all_ended.acquire()

    def task_ended(self) -> None:
        self._left -= 1
        if not self._left:
            self.all_ended.release()


@dataclass(slots=True, eq=False)
class _Query:
    question: Question
    wire: bytes
    started: float
    first_server: int
    attempts: int = 0
    refusals: int = 0
    sent_on: list[tuple["_Port", bytes]] = field(default_factory=list)
    asked_by: set[Task[Any]] = field(default_factory=set)
    awaited_by: list[Task[Any]] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class _Port:
    socket: socket.socket
    server: int
    unused_ids: list[bytes]
    queries: dict[bytes, _Query] = field(default_factory=dict)


class Resolver:
    """Any thread may call `start`, `collect` and `finish`. Checks run one at a time, under its lock."""

    def __init__(self, settings: DnsSection, on_tick: Callable[[], None] = lambda: None) -> None:
        self.outcomes: Counter[str] = Counter()
        self.has_found_a_record = False
        # Our own MX record once the resolver has given it, and until then the root's servers.
        self.known_record = _ROOT
        # How often it has been found to deny that record. Its denials just before that were false too.
        self.lapses = 0
        self._own_record = _ROOT
        self._has_failed_probe = False
        self._needs_probe = False
        self._knows_root = False
        self._servers = resolver_addresses(settings)
        self._timeout = settings.timeout_seconds
        self._on_tick = on_tick
        self._lock = threading.RLock()
        self._cache: OrderedDict[Question, tuple[DnsAnswer, float, float]] = OrderedDict()
        self._cache_bytes = 0
        self._queries: dict[Question, _Query] = {}
        self._ports: dict[int, _Port] = {}
        self._current_ports: dict[int, _Port] = {}
        self._ready: list[Task[Any]] = []
        self._streams = threading.Semaphore(_MOST_STREAMS)
        self._preferred = 0
        self._last_timely_reply = 0.0
        self._silent = False
        self._slow = False
        self._long_waits = threading.Semaphore(_MOST_LONG_WAITS)
        self._closed = False
        self._poll = select.epoll()
        self._waiting = 0
        self._rest_ended = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="resolver", daemon=True)
        self._thread.start()

    @property
    def works(self) -> bool:
        return not (self._silent or self._has_failed_probe)

    def expect_mail_for(self, domain: str) -> None:
        self._own_record = domain, "MX"

    def confirm(self, deadline: float) -> None:
        """Test the resolver, if its latest answer was no record.

        One that denies every name, as on a closed network, would make every sender look false.
        """
        if self._needs_probe and self.works:
            self.finish([self.start(probe)], deadline)

    def start(self, check: Callable[[Task[Any]], Value]) -> Task[Value]:
        task = Task(self, check)
        with self._lock:
            task.run()
        return task

    def collect(self, timeout: float = 0) -> bool:
        """Read the replies that have come, and run their checks. False if there was none."""
        if not self._queries:
            return False
        events = self._poll.poll(timeout, _MOST_EVENTS)
        with self._lock:
            self._handle(events)
        return bool(events)

    def finish(self, tasks: Sequence[Task[Any]], deadline: float) -> None:
        """Wait for the tasks. At the deadline, each ends on the answers that it has."""
        began = time.monotonic()
        grace = min(began + _GRACE_SECONDS, deadline)
        while running := [task for task in tasks if not task.ended]:
            if not self.collect(_PROMPT_SECONDS) or time.monotonic() > grace:
                break
        with self._lock:
            self._run_ready()  # A refusal can show as a query is sent, with no reply to wake anyone.
            if not (running := [task for task in running if not task.ended]):
                return
            waiter = _Waiter(len(running))
            for task in running:
                task.waiter = waiter
            self._waiting += 1
        self._rest_ended.set()
        try:
            self._await(running, waiter, began, deadline)
        finally:
            with self._lock:
                self._waiting -= 1

    def _await(self, running: list[Task[Any]], waiter: _Waiter, began: float, deadline: float) -> None:
        left = max(deadline - began, 0)
        if waiter.all_ended.acquire(timeout=min(_GRACE_SECONDS, left)):
            return
        # While the resolver is silent, queries still go out, and the first timely reply ends that state.
        has_room = self._long_waits.acquire(blocking=False)
        # Slow by the probe alone, which no sender can delay by keeping its own names waiting.
        waits_long = not self._silent and (has_room or not self._slow)
        try:
            if waits_long:
                if waiter.all_ended.acquire(timeout=left / 3):
                    return
                # To tell a slow or silent resolver from one domain's servers.
                self.start(probe)
            wait = (
                deadline - time.monotonic()
                if waits_long
                else 0
                if self._silent
                else min(_BRIEF_SECONDS, left)
            )
            if waiter.all_ended.acquire(timeout=max(wait, 0)):
                return
        finally:
            if has_room:
                self._long_waits.release()
        with self._lock:
            self._silent |= waits_long and left > self._timeout / 2 and self._last_timely_reply < began
            for task in running:
                task.expired = True
                task.run()

    def close(self) -> None:
        """Stop the thread. Checks that are under way end as unknown."""
        with self._lock:
            self._closed = True
            for query in list(self._queries.values()):
                self._settle(query, FAILED, 0, "failed")
            self._run_ready()

    def ask(self, question: Question, max_age: float, *, send: bool) -> DnsAnswer | _Query:
        """Return a cached answer, or the query that is under way. The caller must hold the lock."""
        now = time.monotonic()
        if cached := self._cache.get(question):
            answer, stored, ttl = cached
            if now - stored < min(ttl, max_age):
                self.outcomes["cached"] += 1
                return answer
        if not send or self._closed:
            return FAILED
        if query := self._queries.get(question):
            return query
        if not (wire := question_wire(*question)):
            return NO_SUCH_NAME
        if len(self._queries) >= _MOST_QUERIES:
            self.outcomes["failed"] += 1
            return FAILED
        query = self._queries[question] = _Query(question, wire, now, self._preferred)
        self._send(query)
        return query if question in self._queries else FAILED

    def _send(self, query: _Query) -> None:
        server = (query.first_server + query.attempts) % len(self._servers)
        query.attempts += 1
        try:
            port = self._port_to(server)
        except OSError:
            self._refused(query)
            return
        query_id = port.unused_ids.pop()
        port.queries[query_id] = query
        query.sent_on.append((port, query_id))
        try:
            port.socket.send(query_wire(query_id, query.wire))
        except BlockingIOError:
            pass
        except OSError:
            self._port_refused(port)

    def _port_to(self, server: int) -> _Port:
        port = self._current_ports.get(server)
        if port is None or not port.unused_ids:
            family = socket.AF_INET6 if ":" in self._servers[server][0] else socket.AF_INET
            channel = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
            try:
                channel.connect(self._servers[server])
            except OSError:
                channel.close()
                raise
            if port:
                self._close_if_spent(port)
            port = _Port(channel, server, _random_ids())
            self._ports[channel.fileno()] = self._current_ports[server] = port
            self._poll.register(channel, select.EPOLLIN)
        return port

    def _close_if_spent(self, port: _Port) -> None:
        if not (port.unused_ids or port.queries) and port.socket.fileno() in self._ports:
            del self._ports[port.socket.fileno()]
            self._poll.unregister(port.socket)
            port.socket.close()

    def _port_refused(self, port: _Port) -> None:
        queries = list(port.queries.values())
        port.queries.clear()
        self._close_if_spent(port)
        for query in queries:
            self._refused(query)

    def _refused(self, query: _Query) -> None:
        query.refusals += 1
        if query.refusals >= len(self._servers):
            self._settle(query, FAILED, 0, "failed")
        elif self._queries.get(query.question) is query:
            self._send(query)

    def _serve(self) -> None:
        next_tick = 0.0
        while not self._closed:
            events = self._poll.poll(_TICK_SECONDS, _MOST_EVENTS)
            with self._lock:
                self._handle(events)
                if (now := time.monotonic()) >= next_tick:
                    next_tick = now + _TICK_SECONDS
                    self._resend(now)
                    self._on_tick()
                    self._run_ready()
                may_rest = 0 < len(events) < _MOST_EVENTS and not self._waiting
                self._rest_ended.clear()
            if may_rest:
                self._rest_ended.wait(_REST_SECONDS)
        # The epoll goes with the last reference, since a caller may still be about to use it.
        with self._lock:
            while self._ports:
                self._ports.popitem()[1].socket.close()

    def _handle(self, events: list[tuple[int, int]]) -> None:
        for descriptor, _ in events:
            if port := self._ports.get(descriptor):
                self._read(port)
        self._run_ready()

    def _run_ready(self) -> None:
        while self._ready:
            self._ready.pop().run()

    def _resend(self, now: float) -> None:
        for query in list(self._queries.values()):
            age = now - query.started
            if age > max(_QUERY_SECONDS, self._timeout):
                self._settle(query, FAILED, 0, "timeout")
            elif query.attempts <= sum(age > after for after in _RESEND_AFTER) and not self._silent:
                self._send(query)

    def _read(self, port: _Port) -> None:
        for _ in range(max(len(port.queries), 1)):
            try:
                reply = port.socket.recv(4096)
            except BlockingIOError:
                return
            except OSError:
                self._port_refused(port)
                return
            query = port.queries.get(reply[:2])
            if query and is_reply_to(query.wire, reply):
                del port.queries[reply[:2]]
                self._take(query, reply, port.server, over_udp=True)
                self._close_if_spent(port)

    def _take(self, query: _Query, reply: bytes, server: int, *, over_udp: bool) -> None:
        now = time.monotonic()
        if query.question == self.known_record:
            self._slow = now - query.started > _BRIEF_SECONDS
        if now - query.started < self._timeout:
            self._last_timely_reply, self._silent = now, False
        if over_udp and is_truncated(reply) and self._streams.acquire(blocking=False):
            query.attempts += len(_RESEND_AFTER)
            threading.Thread(target=self._ask_over_tcp, args=(query, server), daemon=True).start()
            return
        answer, ttl = read_reply(reply, query.wire, query.question[1])
        if answer.failed:
            self._refused(query)
        else:
            self._preferred = server
            self._settle(query, answer, ttl, "answered")

    def _ask_over_tcp(self, query: _Query, server: int) -> None:
        request = query_wire(os.urandom(2), query.wire)
        try:
            with socket.create_connection(self._servers[server], _QUERY_SECONDS) as stream:
                stream.sendall(len(request).to_bytes(2) + request)
                with stream.makefile("rb") as replies:
                    reply = replies.read(int.from_bytes(replies.read(2)))
        except OSError:
            reply = b""
        finally:
            self._streams.release()
        with self._lock:
            if is_reply_to(query.wire, reply):
                self._take(query, reply, server, over_udp=False)
            else:
                self._refused(query)
            self._run_ready()

    def _settle(self, query: _Query, answer: DnsAnswer, ttl: float, outcome: str) -> None:
        if self._queries.get(query.question) is not query:
            return
        del self._queries[query.question]
        for port, query_id in query.sent_on:
            if port.queries.get(query_id) is query:
                del port.queries[query_id]
            self._close_if_spent(port)
        if not self._closed:
            self._judge_by(query.question, answer)
        if self._has_failed_probe and not answer.records:
            answer, ttl = FAILED, 0
        self.outcomes[outcome] += 1
        if ttl:
            self._store(query.question, answer, ttl)
        for task in query.asked_by:
            task.receive(query.question, answer)
        self._ready += query.awaited_by

    def _judge_by(self, question: Question, answer: DnsAnswer) -> None:
        if not answer.records:
            self._needs_probe = True
            if question == self.known_record:
                # Another of the resolvers may be sound.
                self._preferred += 1
            if question == self.known_record and not self._has_failed_probe:
                self._has_failed_probe = True
                self.lapses += not answer.failed
                for denied in [key for key, (cached, _, _) in self._cache.items() if not cached.records]:
                    self._cache_bytes -= _ENTRY_BYTES + self._cache.pop(denied)[0].size
        # Some resolvers invent addresses, so those prove nothing.
        elif question[1] not in ("A", "AAAA"):
            if question == self._own_record:
                self.known_record = question
            elif self._has_failed_probe and question != self.known_record:
                # The resolver works. Our own record has gone, or else it is one that does not know the root.
                self.known_record = _ROOT if self._knows_root else question
            self._knows_root |= question == _ROOT
            self.has_found_a_record, self._has_failed_probe, self._needs_probe = True, False, False

    def _store(self, question: Question, answer: DnsAnswer, ttl: float) -> None:
        if old := self._cache.pop(question, None):
            self._cache_bytes -= _ENTRY_BYTES + old[0].size
        self._cache[question] = answer, time.monotonic(), ttl
        self._cache_bytes += _ENTRY_BYTES + answer.size
        while self._cache_bytes > _CACHE_BYTES:
            self._cache_bytes -= _ENTRY_BYTES + self._cache.popitem(last=False)[1][0].size


def _random_ids() -> list[bytes]:
    """Return distinct query ids for one port."""
    noise = os.urandom(2 * _QUERIES_PER_PORT)
    return list(dict.fromkeys([noise[start : start + 2] for start in range(0, len(noise), 2)]))
