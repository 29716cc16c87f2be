"""The daemon, asked by Debian's spamc and by clients that misbehave."""

import json
import signal
import socket
import subprocess
import zlib
from contextlib import ExitStack, closing, suppress

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.debian import unpack
from harness.network import private_network
from harness.processes import LOOPBACK, free_port, wait_until
from harness.rig import Rig, copy_of_site, headers_of, status_of, with_start_up_code
from spamd.config.daemon import SpamcSection
from spamd.milter.events import Events
from spamd.milter.spamc import listener

HAM, SPAM = samples.ham(1, seed=7)[0], samples.spam(1, seed=7)[0]
POLICY = {"recipients": {"carol@example.org": {"block": ["sender@example.net"]}}}


@pytest.fixture(scope="module")
def rig(trained_state):
    with copy_of_site(trained_state, policy=POLICY) as site:
        site.configure(spamc={"listen": f"unix:{site.folder}/spamc.sock"})
        with Daemon(site) as daemon:
            yield Rig(site, daemon, None)


def spamc(rig, raw, *options, **account):
    listen = rig.site.config["spamc"]["listen"]
    kind, _, place = listen.partition(":")
    where = ["-U", place] if kind == "unix" else ["-d", LOOPBACK, "-p", place]
    argv = [unpack("spamc", "procmail", "maildrop").root / "usr/bin/spamc", "-F", "/dev/null", *where]
    done = subprocess.run([*argv, "-s", "99000000", *options], input=raw, capture_output=True, **account)
    return done.returncode, done.stdout


def connected(rig):
    client = socket.socket(socket.AF_UNIX)
    client.connect(f"{rig.site.folder}/spamc.sock")
    client.settimeout(120)
    return client


def ask(rig, request):
    with connected(rig) as client, client.makefile("rb") as replies:
        # A request that is refused is not read to its end.
        with suppress(ConnectionError):
            client.sendall(request)
            client.shutdown(socket.SHUT_WR)
        reply = replies.readline()
        return reply + replies.read() if b"EX_OK" in reply else reply


def test_check_agrees_with_spamdctl_and_is_counted(rig):
    assert spamc(rig, b"", "-K") == (0, b"SPAMD/1.5 0\n")
    before = rig.daemon.metric("spamd_messages_total", action="tag")
    for status, raw in enumerate((HAM, SPAM)):
        checked = json.loads(rig.site.ctl("check", "--json", "-", input=raw, check=False).stdout)
        assert spamc(rig, raw, "-c") == (status, f"{checked['log_odds']:.1f}/2.2\n".encode())
    rig.await_metric("spamd_messages_total", before + 1, action="tag")


def test_symbols_and_reports(rig):
    assert {b"GTUBE", b"NO_MILTER"} <= set(spamc(rig, samples.gtube(), "-y")[1].split(b","))
    assert spamc(rig, HAM, "-r") == (0, b"")
    assert b"\nAction: accept\nX-Spam-Status: No" in spamc(rig, HAM, "-R")[1]
    for option in ("-r", "-R"):
        report = spamc(rig, samples.gtube(), option)[1]
        assert b"\nAction: tag\nX-Spam-Flag: YES\n" in report
        assert b"\nGTUBE: holds the GTUBE test string\n" in report


@pytest.mark.parametrize("options", [(), ("--headers",)])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_message_comes_back_with_our_headers_in_place_of_forged_ones(rig, options, line_end):
    mbox_line, forged = b"From a@example.net Fri Jan  1 00:00:00 2027\n", b"x-spam-status : No,\n fine\n"
    raw = b"Comments: \xe9t\xe9\n" + samples.gtube() + b"X-Spam-Flag: in the body\n" * 20_000
    raw, forged = raw.replace(b"\n", line_end), forged.replace(b"\n", line_end)
    status, marked = spamc(rig, mbox_line + forged + raw, "-E", *options)
    assert (status, marked.startswith(mbox_line), marked.endswith(raw)) == (1, True, True)
    added = marked[len(mbox_line) : -len(raw)]
    assert headers_of(added).keys() == ["X-Spam-Flag", "X-Spam-Status", "X-Spam-Level"]
    assert added.count(line_end) == 3


@pytest.mark.parametrize(
    ("above", "user", "is_blocked"),
    [
        ("", "carol@example.org", True),
        ("", "alice@example.org", False),
        ("Delivered-To: carol@example.org\n", "vmail", True),
        ("Delivered-To: carol@example.org\n", "alice@example.org", False),
        ("Envelope-to: alice@example.org, carol@example.org\n", "carol", True),
        ("Envelope-to: carol@example.org\n", "alice", False),
        ("X-Envelope-To: carol@example.org, alice@example.org\n", "nobody", False),
    ],
)
def test_the_recipients_own_list_decides_and_the_figures_agree(rig, above, user, is_blocked):
    raw = f"{above}Received: by mx.example.org\n".encode() + samples.message()
    status, figures = spamc(rig, raw, "-c", "-u", user)
    score, threshold = map(float, figures.split(b"/"))
    assert bool(status) == (score >= threshold) == is_blocked


def test_without_a_received_header_no_header_is_believed(rig):
    assert spamc(rig, b"Delivered-To: carol@example.org\n" + samples.message(), "-c")[0] == 0


def test_the_subject_tag_and_shadow_mode(rig):
    rig.reload(milter={"subject_tag": "[SPAM]"})
    assert headers_of(spamc(rig, samples.gtube())[1])["Subject"].startswith("[SPAM] The standard")
    rig.reload(milter={"shadow": True})
    raw = b"X-Spam-Flag: YES\n" + samples.gtube()
    status, marked = spamc(rig, raw, "-E")
    rig.reload(milter={"shadow": False, "subject_tag": None})
    assert (status, marked.endswith(raw)) == (0, True)
    assert status_of(marked, "X-Spamd-Milter-Status")["spam"] == "Yes"


def test_an_account_teaches_only_for_itself(rig, as_root):
    raw, games = samples.message("A notice"), {"user": "games", "cwd": "/"}
    assert spamc(rig, raw, "-L", "spam", "-u", "alice", "-x", **games)[0] != 0
    rig.await_log("games may not speak for alice")
    assert spamc(rig, raw, "-L", "spam", **games)[1] == b"Message successfully un/learned\n"
    wait_until(lambda: spamc(rig, raw, "-c", **games)[0] == 1, "the correction to count")
    assert spamc(rig, raw, "-c", "-u", "alice")[0] == 0
    assert spamc(rig, raw, "-L", "forget", **games)[1] == b"Message successfully un/learned\n"
    assert spamc(rig, samples.gtube(), "-L", "spam", "-x")[1] == b""


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"no request of spamc's"),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 60, b"too many headers"),
        (b"CHECK SPAMC/1.5\r\nUser: " + b"a" * 2000, b"too long"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", b"not a number"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 9\r\n\r\nshort", b"shorter"),
        (b"CHECK SPAMC/1.5\r\nContent-length: 99000000\r\n\r\n", b"larger than 64 MB"),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\nplain text", b"not compressed"),
        (b"CHECK SPAMC/1.5\r\nCompress: zlib\r\n\r\n" + zlib.compress(HAM)[:-9], b"has no end"),
        (b"TELL SPAMC/1.5\r\nSet: remote\r\n\r\nSubject: x\n\n", b"TELL needs"),
    ],
    ids=lambda value: value[-16:],
)
def test_a_bad_request_is_told_why(rig, request_, cause):
    reply = ask(rig, request_)
    assert reply.startswith(b"SPAMD/1.0 76 ")
    assert cause in reply


def test_an_oversized_message_comes_back_as_it_was(rig):
    raw = samples.gtube() + b"a" * (65 << 20)
    status, returned = spamc(rig, raw)
    assert (status, returned == raw) == (0, True)
    rig.await_log("larger than 64 MB")


def test_a_compressed_message_is_read_up_to_the_same_size(rig):
    """Debian builds spamc without its option -z, so the request is made here."""

    def process(raw):
        packed = zlib.compress(raw, 3)
        head = f"PROCESS SPAMC/1.5\r\nCompress: zlib\r\nContent-length: {len(packed)}\r\n\r\n"
        return ask(rig, head.encode() + packed)

    raw = samples.gtube() + b"More of the same.\n" * 50_000
    reply = process(raw)
    assert (b"\r\nSpam: True ; " in reply[:100], reply.endswith(raw)) == (True, True)
    assert b"larger than 64 MB" in process(bytes(65 << 20))


def test_idle_and_slow_clients_hold_up_nobody(rig):
    with ExitStack() as stack:
        idle = [stack.enter_context(connected(rig)) for _ in range(listener.MOST_CLIENTS + 20)]
        idle[-1].sendall(b"CHECK SPAMC/1.5\r\nContent-length: 900\r\n\r\nSubject:")
        assert spamc(rig, SPAM, "-c")[0] == 1
        assert idle[0].recv(1) == b""


def test_a_client_is_cut_off_when_its_time_is_up(scratch, monkeypatch):
    monkeypatch.setattr(listener, "CLIENT_SECONDS", 0)
    server = listener.SpamcListener(SpamcSection(f"unix:{scratch}/spamc.sock"), Events())
    server.open()
    server.serve(lambda client: client.recv(1))
    with closing(server), socket.socket(socket.AF_UNIX) as idle:
        idle.connect(f"{scratch}/spamc.sock")
        idle.settimeout(120)
        assert idle.recv(1) == b""


def test_mail_is_answered_after_the_milter_process_has_died(rig):
    wait_until(lambda: rig.processes("front"), "the milter process")[0].kill()
    rig.await_fault("front_died")
    assert spamc(rig, SPAM, "-c")[0] == 1


FAULTS = """
from spamd.engine.engine import Engine
decide = Engine.decide
Engine.decide = lambda self, parsed, to: 1 / 0 if to.recipients == ("bob",) else decide(self, parsed, to)
"""


def test_on_a_public_port(site, as_root):
    port = free_port()
    site.configure(spamc={"listen": f"0.0.0.0:{port}", "clients": ["192.0.2.0/24"]})

    def ping_from(address):
        with socket.create_connection((LOOPBACK, port), 120, (address, 0)) as client:
            with suppress(ConnectionError):
                client.sendall(b"PING SPAMC/1.5\r\n\r\n")
            return client.recv(100)

    with private_network(), Daemon(site, with_start_up_code(site, FAULTS)) as daemon:
        rig = Rig(site, daemon, None)
        assert ping_from("192.0.2.7") == b"SPAMD/1.5 0 PONG\r\n"
        assert ping_from("198.51.100.7") == b"SPAMD/1.0 77 198.51.100.7 is not in spamc.clients\r\n"

        assert spamc(rig, SPAM, "-L", "spam", "-x")[1] == b""
        rig.await_log("TELL needs a unix socket")

        status, marked = spamc(rig, b"X-Spam-Flag: YES\n" + SPAM, "-E", "-u", "bob")
        assert (status, status_of(marked)["tests"], b"X-Spam-Flag" in marked) == (0, "SCORER_ERROR", False)
        daemon.process.send_signal(signal.SIGTERM)
        assert daemon.process.wait(120) == 0
