"""DNS queries and replies as bytes (RFC 1035). An unreadable reply gives `FAILED`, never an exception.

dnspython's messages would cost several times the rest of a look-up, so it only gets the rare kinds of name.
"""

import re
import socket
import struct
from typing import Any, NamedTuple

import cython
import dns.exception
import dns.name

LONGEST_TTL = 3600
_LONGEST_NEGATIVE_TTL = 300
_RECORD_BYTES = 50
_LONGEST_NAME = 255
_MOST_LABELS = 128

_TYPES = {"A": 1, "NS": 2, "PTR": 12, "MX": 15, "TXT": 16, "AAAA": 28}
_SOA, _OPT, _INTERNET = 6, 41, 1
_RESPONSE, _AUTHORITATIVE, _TRUNCATED, _RECURSE, _RECURSES = 0x8000, 0x400, 0x200, 0x100, 0x80
_NOERROR, _NXDOMAIN = 0, 3
_POINTER = cython.declare(cython.int, 0xC0)
_HEADER_BYTES = cython.declare(cython.int, 12)

_RECURSIVE_QUERY = struct.pack("!HHHHH", _RECURSE, 1, 0, 0, 1)
_EDNS = struct.pack("!BHHIH", 0, _OPT, 1232, 0, 0)
_QUESTION_ENDS = {kind: struct.pack("!BHH", 0, number, _INTERNET) for kind, number in _TYPES.items()}
_LONGEST_LABEL = cython.declare(cython.int, 63)
_PLAIN_LABELS = re.compile(rb"[\w-]*")


class DnsAnswer(NamedTuple):
    records: tuple[Any, ...] = ()
    exists: bool = True
    failed: bool = False
    size: int = 0


FAILED = DnsAnswer(failed=True)
NO_SUCH_NAME = DnsAnswer(exists=False)
_NO_RECORDS = DnsAnswer()


def question_wire(name: str, kind: str) -> bytes | None:
    """Return the encoded question, or None if no such name can exist."""
    if not name:
        return _QUESTION_ENDS[kind]
    # Each dot gives way to the length of the label after it.
    wire: bytearray = bytearray(b"." + name.encode(errors="replace"))
    length: cython.Py_ssize_t = 0
    place: cython.Py_ssize_t
    for place in range(len(wire) - 1, -1, -1):
        if wire[place] != ord("."):
            length += 1
        elif 0 < length <= _LONGEST_LABEL:
            wire[place], length = length, 0
        else:
            return None
    return bytes(wire) + _QUESTION_ENDS[kind] if len(wire) < _LONGEST_NAME else None


def query_wire(query_id: bytes, question: bytes) -> bytes:
    return query_id + _RECURSIVE_QUERY + question + _EDNS


def is_reply_to(question: bytes, reply: bytes) -> bool:
    echoed = reply[_HEADER_BYTES : _HEADER_BYTES + len(question)]
    return echoed.lower() == question.lower() and bool(reply[2] << 8 & _RESPONSE)


def is_truncated(reply: bytes) -> bool:
    return bool(reply[2] << 8 & _TRUNCATED)


@cython.cfunc
def _number(reply: bytes, start: cython.Py_ssize_t, size: cython.int) -> cython.Py_ssize_t:
    number: cython.Py_ssize_t = 0
    place: cython.Py_ssize_t
    for place in range(start, start + size):
        number = number << 8 | reply[place]
    return number


def read_reply(reply: bytes, question: bytes, kind: str) -> tuple[DnsAnswer, float]:
    """Return the answer, and how long it may be kept. The resolver has followed any CNAME for us."""
    flags, answers, authorities = _number(reply, 2, 2), _number(reply, 6, 2), _number(reply, 8, 2)
    code = flags & 0xF
    if flags & _TRUNCATED or code not in (_NOERROR, _NXDOMAIN):
        return FAILED, 0
    position: cython.Py_ssize_t = _HEADER_BYTES + len(question)
    records: list[Any] = []
    size, ttl, has_soa = 0, LONGEST_TTL, False
    try:
        for place in range(answers + authorities):
            if place == answers and records:
                break
            while 0 < reply[position] < _POINTER:
                position += 1 + reply[position]
            position += 2 if reply[position] else 1
            record_type, record_ttl = _number(reply, position, 2), _number(reply, position + 4, 4)
            length = _number(reply, position + 8, 2)
            start: cython.Py_ssize_t = position + 10
            position = start + length
            if position > len(reply):
                return FAILED, 0
            ttl = min(ttl, record_ttl)
            # An empty TXT record breaks the rules, but must not hide its neighbours.
            if place < answers and record_type == _TYPES[kind] and length:
                records.append(_value(kind, reply, start, position))
                size += length + _RECORD_BYTES
            elif record_type == _SOA:
                minimum = _number(reply, position - 4, 4)
                has_soa, ttl = True, min(ttl, minimum, _LONGEST_NEGATIVE_TTL)
    except (dns.exception.DNSException, IndexError, ValueError):
        return FAILED, 0
    if records:
        return DnsAnswer(tuple(records), size=size), ttl
    # A server that does not recurse refers us to others, which says nothing about the name.
    if authorities and not has_soa and not flags & (_AUTHORITATIVE | _RECURSES):
        return FAILED, 0
    return _NO_RECORDS if code == _NOERROR or answers else NO_SUCH_NAME, ttl if has_soa else 0


@cython.cfunc
def _value(kind: str, reply: bytes, start: cython.Py_ssize_t, end: cython.Py_ssize_t) -> Any:
    if kind in ("A", "AAAA"):
        return socket.inet_ntop(socket.AF_INET if kind == "A" else socket.AF_INET6, reply[start:end])
    if kind == "MX":
        return int.from_bytes(reply[start : start + 2]), _name(reply[:end], start + 2)
    if kind != "TXT":
        return _name(reply[:end], start)
    strings = []
    while start < end:
        strings.append(reply[start + 1 : start + 1 + reply[start]])
        start += 1 + reply[start]
    if start > end:
        raise ValueError("a string overruns its record")
    return b"".join(strings)


@cython.cfunc
def _name(reply: bytes, start: cython.Py_ssize_t) -> str:
    """Return the name that begins at `start`, in lower case and without the last dot."""
    labels = []
    position: cython.Py_ssize_t = start
    for _ in range(_MOST_LABELS):
        length: cython.int = reply[position]
        if length >= _POINTER:
            position = (length - _POINTER) << 8 | reply[position + 1]
        elif 0 < length <= _LONGEST_LABEL:
            labels.append(reply[position + 1 : position + 1 + length])
            position += 1 + length
        else:
            name = b".".join(labels)
            if not length and len(name) + 2 <= _LONGEST_NAME and _PLAIN_LABELS.fullmatch(b"".join(labels)):
                return name.decode().lower()
            break
    return dns.name.from_wire(reply, start)[0].to_text().lower().rstrip(".")
