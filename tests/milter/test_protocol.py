"""The daemon as an MTA meets it, for what no real MTA can be made to say."""

import os
import random
import re
import socket
import struct
from pathlib import Path

import psutil
import pytest

from bench.milter_client import conversation, converse
from harness import samples
from harness.daemon import Daemon
from harness.processes import wait_until
from harness.rig import copy_of_site

HAM = conversation(samples.ham(1, seed=7)[0])


@pytest.fixture(scope="module")
def daemon(trained_state):
    with copy_of_site(trained_state, policy={"harshest_action": "tag"}) as site, Daemon(site) as daemon:
        yield daemon


def socket_of(daemon):
    return Path(daemon.site.socket.removeprefix("unix:"))


def score(daemon, packets):
    """None for mail that passed untouched."""
    *edits, (verdict, _) = converse(socket_of(daemon), packets)
    assert verdict == b"c"
    found = re.search(rb"score=(\S+) .* probability=\d", b"".join(data for _, data in edits))
    assert found or not edits
    return found and float(found[1])


def before(packets, command, *added):
    at = next(index for index, (name, _) in enumerate(packets) if name == command)
    return [*packets[:at], *added, *packets[at:]]


def replaced(packets, command, data):
    return [(name, data if name == command else old) for name, old in packets]


def test_the_score_does_not_depend_on_where_the_chunks_are_cut(daemon):
    dice = random.Random(0)
    for raw in (*samples.ham(5, seed=3), *samples.spam(5, seed=3)):
        packets = conversation(raw)
        body = b"".join(data for name, data in packets if name == b"B")
        for cuts in (range(1, len(body)), sorted(dice.sample(range(1, len(body)), 7))):
            chunks = [(b"B", body[start:end]) for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
            rest = [packet for packet in packets if packet[0] != b"B"]
            assert score(daemon, [*rest[:-2], *chunks, *rest[-2:]]) == score(daemon, packets) is not None


@pytest.mark.parametrize(
    "packets",
    [
        replaced(HAM, b"C", b"caf\xe9.example\x004\x00\x19192.0.2.1\0"),
        replaced(HAM, b"C", b"unknown\0U"),
        replaced(HAM, b"M", b"<caf\xe9@example.net>\0BODY=8BITMIME\0"),
        replaced(HAM, b"R", b"<caf\xe9@example.org>\0"),
        before(HAM, b"C", (b"D", b"Cv\0caf\xe9\0")),
        before(HAM, b"R", (b"D", b"R{rcpt_mailer}\0caf\xe9\0")),
        before(HAM, b"E", (b"D", b"Ei\0caf\xe9\n\x1b[2J\0")),
    ],
    ids=["host name", "no address", "sender", "recipient", "version", "mailer", "queue id"],
)
def test_bytes_that_are_not_utf8_change_nothing(daemon, packets):
    assert score(daemon, packets) == score(daemon, HAM) is not None
    assert all(line.isprintable() for line in daemon.log().split("\n"))


def test_a_login_that_is_not_utf8_is_still_a_login(daemon):
    assert score(daemon, before(HAM, b"M", (b"D", b"M{auth_authen}\0caf\xe9\0"))) is None


def test_a_connection_dropped_mid_body_leaves_no_file(daemon):
    def spools():
        children = psutil.Process(daemon.process.pid).children()
        links = [link for child in children for link in Path(f"/proc/{child.pid}/fd").iterdir()]
        return [link for link in links if "(deleted)" in os.path.realpath(link)]

    packets = [(b"O", struct.pack("!III", 6, 0x1FF, 0x1FFFFF))]
    packets += [packet for packet in HAM if packet[0] in b"CMRTLN"] + [(b"B", b"x" * 60_000)] * 10
    with socket.socket(socket.AF_UNIX) as mta:
        mta.connect(str(socket_of(daemon)))
        mta.sendall(b"".join(struct.pack("!I", len(data) + 1) + name + data for name, data in packets))
        (spool,) = wait_until(spools, "a spool file")
        assert spool.stat().st_mode & 0o077 == 0
        assert score(daemon, HAM) is not None

    wait_until(lambda: not spools(), "the spool file to go")
    wait_until(lambda: "fault=client_lost" in daemon.log(), "the log line")
