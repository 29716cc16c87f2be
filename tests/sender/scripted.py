"""A DNS server that can misbehave on cue, and the daemon's calls to the checker in one line."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdata
import dns.rdatatype
import dns.rrset

from spamd.config import Config
from spamd.config.dns import DnsSection
from spamd.sender.checker import Checker
from spamd.sender.domains import spf_result
from spamd.sender.verdict import conclude

SERVFAIL, SILENT = "servfail", "silent"
SERVER = "mx.example.org"
CLIENT = "192.0.2.25"


class ScriptedDns:
    """`zone` is {name: {type: records, SERVFAIL or SILENT}}, and the type `*` stands for all others."""

    def __init__(self, zone):
        self.zone = {"": {"NS": ["ns.invalid."]}, **zone}
        self.default = None
        self.delay = 0
        self.ttl = 300
        self.asked = []
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._socket.getsockname()[1]}"

    def __enter__(self):
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _serve(self):
        while (received := self._socket.recvfrom(4096))[0]:
            if reply := self._reply(dns.message.from_wire(received[0])):
                threading.Timer(self.delay, self._send, (reply.to_wire(max_size=4096), received[1])).start()

    def _send(self, wire, client):
        with suppress(OSError):
            self._socket.sendto(wire, client)

    def _reply(self, query):
        question = query.question[0]
        name = b".".join(question.name.labels[:-1]).decode().lower()
        kind = dns.rdatatype.to_text(question.rdtype)
        self.asked.append((name, kind))
        reply = dns.message.make_response(query, recursion_available=True)
        for _ in range(8):
            node = self.zone.get(name, self.default)
            if not node or "CNAME" not in node:
                break
            name = node["CNAME"][0].lower().rstrip(".")
        found = (node or {}).get(kind) or (node or {}).get("*", [])
        if found == SILENT:
            return None
        if found == SERVFAIL:
            reply.set_rcode(dns.rcode.SERVFAIL)
        elif records := [record for value in found if (record := _record(kind, value))]:
            reply.answer.append(dns.rrset.from_rdata_list(question.name, self.ttl, records))
        else:
            reply.set_rcode(dns.rcode.NXDOMAIN if node is None else dns.rcode.NOERROR)
            reply.authority.append(dns.rrset.from_text(".", self.ttl, "IN", "SOA", f". . 1 1 1 1 {self.ttl}"))
        return reply


def _record(kind, value):
    if kind == "TXT":
        text = "".join(value).encode("latin-1")
        wire = b"".join(
            len(text[n : n + 255]).to_bytes() + text[n : n + 255] for n in range(0, len(text) + 1, 255)
        )
        return dns.rdata.from_wire("IN", kind, wire, 0, len(wire))
    text = " ".join(map(str, value)) if kind == "MX" else value
    return dns.rdata.from_text("IN", kind, text + "." * text.endswith(" "), dns.name.root, relativize=False)


class Judge:
    def __init__(self, checker):
        self.checker = checker

    def begin(
        self,
        raw,
        client=CLIENT,
        sender="ann@example.net",
        helo="mail.example.net",
        links=(),
        tls=True,
        at="198.51.100.1",
        server=SERVER,
    ):
        self.checker.connected(client)
        check = self.checker.begin(client, helo, sender, tls, server, at)
        check.headers(crlf(raw).partition(b"\r\n\r\n")[0] + b"\r\n", ["example.org"])
        if self.checker.wants_links:
            check.links(links)
        return check

    def report(self, raw, **envelope):
        return conclude(self.begin(raw, **envelope).wait(), crlf(raw), self.checker.config)

    def __call__(self, raw, **envelope):
        return self.report(raw, **envelope).evidence

    def spf(self, address, sender, helo):
        task = self.checker.resolver.start(lambda task: spf_result(task, address, sender, helo))
        self.checker.resolver.finish([task], time.monotonic() + 30)
        return task.value


def crlf(raw):
    return raw.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


@contextmanager
def judging(server, trusted_authserv_ids=(), **settings):
    """With a long timeout unless one is given, so that a busy machine changes no result."""
    settings = {"resolvers": (server.address,), "timeout_seconds": 30, **settings}
    checker = Checker(Config(dns=DnsSection(**settings), trusted_authserv_ids=trusted_authserv_ids))
    try:
        if checker.resolver:
            checker.resolver.finish(checker.first_tests, time.monotonic() + settings["timeout_seconds"])
        yield Judge(checker)
        assert "error" not in checker.health().lookups
    finally:
        checker.close()
