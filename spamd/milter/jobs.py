"""The queue between the front and the scorers.

It is one socket that all scorers read, so the kernel hands each job to one that is free and nobody keeps
track of them. A job brings two descriptors: the message, and a pipe for the answer, whose end tells the
front at once that a scorer has crashed.
"""

import mmap
import os
import select
import socket
import struct
import time
from contextlib import suppress
from typing import NamedTuple

import msgspec

from spamd.engine import Decision, Envelope

# A thousand recipients of the greatest length that SMTP allows.
_LONGEST_JOB = 300_000
_LONGEST_ANSWER = 16_384
_DO_NOT_WAIT = int(socket.MSG_DONTWAIT)
_ONE_SECOND = struct.pack("ll", 1, 0)
_TWO_DESCRIPTORS = struct.Struct("ii")
_ROOM_FOR_DESCRIPTORS = socket.CMSG_SPACE(_TWO_DESCRIPTORS.size)


class Job(NamedTuple):
    id: str
    envelope: Envelope
    size: int
    deadline: float


class Answer(NamedTuple):
    decision: Decision
    identity: bytes = b""


class Taken(NamedTuple):
    job: Job
    message: int
    reply: int


_encode = msgspec.msgpack.Encoder().encode
_decode_job = msgspec.msgpack.Decoder(Job).decode
_decode_answer = msgspec.msgpack.Decoder(Answer).decode


class JobQueue:
    def __init__(self) -> None:
        self._back, self._head = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._back.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _LONGEST_JOB)
        self._back.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, _ONE_SECOND)
        self._buffer = memoryview(mmap.mmap(-1, 2 * _LONGEST_JOB, mmap.MAP_PRIVATE))

    def fileno(self) -> int:
        """Readable when there is work."""
        return self._head.fileno()

    def ask(self, job: Job, message: int) -> Answer:
        """Raises TimeoutError at the job's deadline, and EOFError if its scorer has died."""
        replies, reply = os.pipe()
        try:
            try:
                self.put(Taken(job, message, reply))
            except BlockingIOError:
                raise TimeoutError from None
            finally:
                os.close(reply)
            waiting = select.poll()
            waiting.register(replies, select.POLLIN)
            if not waiting.poll(max(job.deadline - time.monotonic(), 0) * 1000):
                raise TimeoutError
            if encoded := os.read(replies, _LONGEST_ANSWER):
                return _decode_answer(encoded)
            raise EOFError
        finally:
            os.close(replies)

    def put(self, taken: Taken) -> None:
        descriptors = _TWO_DESCRIPTORS.pack(taken.message, taken.reply)
        self._back.sendmsg([_encode(taken.job)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])

    def take(self) -> Taken | None:
        """None if there is no work. The caller closes both descriptors."""
        try:
            length, [(_, _, descriptors)], _, _ = self._head.recvmsg_into(
                [self._buffer], _ROOM_FOR_DESCRIPTORS, _DO_NOT_WAIT
            )
        except BlockingIOError:
            return None
        return Taken(_decode_job(self._buffer[:length]), *_TWO_DESCRIPTORS.unpack(descriptors))


def answer(taken: Taken, result: Answer) -> None:
    with suppress(BrokenPipeError):  # The front has stopped waiting.
        os.write(taken.reply, _encode(result))
