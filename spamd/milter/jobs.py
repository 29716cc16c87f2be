"""The queue between the milter process and the scorers.

It is a socket that all scorers read, so the kernel hands each job to one that is free and nobody keeps track
of them. What is queued is a ticket: one end of a channel, and the file of a large message. The job and its
answer go through the channel, whose end tells at once that a scorer has crashed.

Small and large mail wait in two lanes. Small mail goes first, but cannot starve the other.

While mail comes one message at a time, the channel stays open and the next job goes straight through it.
That spares half of the system calls, and finds the scorer whose caches are warm.
"""

import math
import os
import socket
import struct
import threading
import time
from _socket import socket as Channel  # Without the wrapper, which would cost as much as the system calls.
from _socket import socketpair
from array import array
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import BinaryIO

from msgspec import Struct, msgpack

from spamd.engine import Decision, Envelope
from spamd.metrics.fingerprint import Fingerprint
from spamd.sender.findings import Findings

# How long small mail may go first without a break.
_TURN_SECONDS = 0.1
_DO_NOT_WAIT = int(socket.MSG_DONTWAIT)
_ONE_SECOND = struct.pack("ll", 1, 0)
_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE(struct.calcsize("ii"))
_LENGTH = struct.Struct("I")
_BLOCK_BYTES = 64 * 1024


class Job(Struct, array_like=True):
    id: str
    envelope: Envelope
    # Empty where a file comes with the ticket.
    message: bytes
    # The headers that were signed, where the message lacks some.
    head: bytes | None = None
    findings: Findings | None = None
    # The findings come only once the scorer has named the domains of the links.
    wants_links: bool = False
    deadline: float = 0.0
    # Another job may follow on this channel.
    keeps_channel: bool = False
    # A logged-in user sends it, and only the verdict is wanted.
    is_outgoing: bool = False


class LinkDomains(Struct, tag=True, array_like=True):
    domains: list[str]


class Answer(Struct, tag=True, array_like=True):
    decision: Decision
    identity: bytes = b""
    # The value of our Authentication-Results header.
    results: str | None = None
    from_address: str = ""
    message_id: str = ""
    subject: str = ""
    fingerprint: Fingerprint = Fingerprint()


_encode = msgpack.Encoder().encode
_decode_job = msgpack.Decoder(Job).decode
_decode_findings = msgpack.Decoder(Findings).decode
_decode_answer = msgpack.Decoder(Answer).decode
_decode_links_or_answer = msgpack.Decoder(LinkDomains | Answer).decode


class _UnreadError(EOFError):
    """The other end has gone without reading what we sent."""


class Ticket:
    """A scorer's end of a channel. Each call raises EOFError once the milter process has stopped waiting."""

    def __init__(self, channel: int, file: int | None = None) -> None:
        self._channel = Channel(socket.AF_UNIX, socket.SOCK_STREAM, 0, channel)
        self.file: BinaryIO | None = None if file is None else open(file, "rb")  # noqa: SIM115

    def fileno(self) -> int:
        return self._channel.fileno()

    def job(self) -> Job:
        job = _decode_job(_receive(self._channel))
        if time.monotonic() > job.deadline:
            raise EOFError
        return job

    def findings(self) -> Findings:
        return _decode_findings(_receive(self._channel))

    def reply(self, reply: LinkDomains | Answer) -> None:
        _send(self._channel, _framed(reply))

    def close(self) -> None:
        self._channel.close()
        if self.file:
            self.file.close()


class _Lane:
    def __init__(self) -> None:
        self._back, self._head = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._back.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _ONE_SECOND)

    def fileno(self) -> int:
        """Return a descriptor that is readable when there is work."""
        return self._head.fileno()

    def put(self, descriptors: Iterable[int]) -> None:
        try:
            self._back.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))])
        except BlockingIOError:
            raise TimeoutError from None

    def take(self) -> list[int]:
        """Return the descriptors of the next ticket, or none if there is no work."""
        try:
            _, [(_, _, descriptors)], _, _ = self._head.recvmsg(1, _ROOM_FOR_DESCRIPTORS, _DO_NOT_WAIT)
        except BlockingIOError:
            return []
        return array("i", descriptors).tolist()


class JobQueue:
    def __init__(self) -> None:
        self.lanes = self._small, self._large = _Lane(), _Lane()
        self._large_due = math.inf
        self._lock = threading.Lock()
        self._under_way = self._latest = 0
        self._kept: Channel | None = None

    def ask(
        self,
        job: Job,
        timeout: float,
        file: BinaryIO | None = None,
        look_up: Callable[[list[str]], Findings] | None = None,
    ) -> Answer:
        """Return a scorer's answer. Raise TimeoutError, or EOFError if the scorer has died.

        Time spent in `look_up` does not count towards the timeout.
        """
        job.deadline, job.wants_links = time.monotonic() + timeout, look_up is not None
        with self._lock:
            job.keeps_channel = not (self._under_way or file)
            self._under_way += 1
            number = self._latest = self._latest + 1
        channel, answer = None, None
        try:
            channel, reply = self._first_reply(job, file)
            if isinstance(reply, Answer):
                return (answer := reply)
            assert look_up
            timeout = _left(job)
            job.findings = look_up(reply.domains)
            with suppress(EOFError):
                return (answer := _decode_answer(_exchange(channel, _framed(job.findings), timeout)))
        finally:
            with self._lock:
                self._under_way -= 1
                # Other mail may have made that scorer busy meanwhile.
                if answer and job.keeps_channel and self._latest == number:
                    self._kept, channel = channel, None
            if channel:
                channel.close()
        # Its scorer went on to other mail meanwhile, and may have died on that.
        return self.ask(job, timeout, file)

    def hang_up(self) -> None:
        """Close the channel that is kept open. Call this before a fork, since only one process may use it."""
        if kept := self._take_kept():
            kept.close()

    def _take_kept(self) -> Channel | None:
        with self._lock:
            kept, self._kept = self._kept, None
        return kept

    def _first_reply(self, job: Job, file: BinaryIO | None) -> tuple[Channel, LinkDomains | Answer]:
        request = _framed(job)
        if not job.keeps_channel:
            self.hang_up()
        elif channel := self._take_kept():
            try:
                return channel, _decode_links_or_answer(_exchange(channel, request, _left(job)))
            except BaseException as error:
                channel.close()
                if not isinstance(error, _UnreadError):
                    raise
        channel, theirs = socketpair()
        try:
            with closing(theirs):
                # Before the ticket, so that the scorer does not wait for us.
                sent = channel.send(request, _DO_NOT_WAIT)
                if file:
                    self._large.put((theirs.fileno(), file.fileno()))
                else:
                    self._small.put((theirs.fileno(),))
            return channel, _decode_links_or_answer(_exchange(channel, request[sent:], _left(job)))
        except BaseException:
            channel.close()
            raise

    def take(self) -> Ticket | None:
        """Return the next ticket, or None if there is no work."""
        now = time.monotonic()
        if now < self._large_due and (descriptors := self._small.take()):
            self._large_due = min(self._large_due, now + _TURN_SECONDS)
            return Ticket(*descriptors)
        self._large_due = math.inf
        descriptors = self._large.take() or self._small.take()
        return Ticket(*descriptors) if descriptors else None

    def pass_on(self) -> None:
        """Queue a waiting job anew. It may have woken only the calling scorer, which is about to exit."""
        for lane in self.lanes:
            if descriptors := lane.take():
                lane.put(descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)


def _left(job: Job) -> float:
    return max(job.deadline - time.monotonic(), 1e-3)


def _framed(record: object) -> bytes:
    encoded = _encode(record)
    return _LENGTH.pack(len(encoded)) + encoded


def _exchange(channel: Channel, frame: bytes, timeout: float) -> memoryview:
    channel.settimeout(timeout)
    if frame:
        _send(channel, frame)
    return _receive(channel)


def _send(channel: Channel, frame: bytes) -> None:
    try:
        channel.sendall(frame)
    except ConnectionError:
        raise _UnreadError from None


def _receive(channel: Channel) -> memoryview:
    """Return the next frame's content. The two ends take turns, so nothing follows a frame."""
    frame = b""
    while len(frame) < _LENGTH.size or len(frame) < _LENGTH.size + _LENGTH.unpack_from(frame)[0]:
        try:
            block = channel.recv(_BLOCK_BYTES)
        except ConnectionError:
            raise _UnreadError from None
        if not block:
            raise EOFError
        frame += block
    return memoryview(frame)[_LENGTH.size :]
