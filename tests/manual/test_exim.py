"""The lines of the page on Exim and spamc, on Debian's own programs."""

import socketserver
import subprocess
import threading

import pytest
import yaml

from harness import samples
from harness.daemon import Daemon
from harness.debian import unpack
from harness.dns import DnsServer, host, txt
from harness.exim import Exim
from harness.manual import shown, shown_block
from harness.mta import HELO, REMOTE_CLIENT, submit
from harness.rig import Rig, copy_of_site, headers_of, status_of
from harness.signing import key_record, signed

ALICE, BOB = "alice@example.org", "bob@example.org"
FORGER = "198.51.100.66"
RECORDS = [
    *host(HELO, REMOTE_CLIENT),
    txt("example.net", f"v=spf1 ip4:{REMOTE_CLIENT} -all"),
    txt("_dmarc.example.net", "v=DMARC1; p=reject"),
]


def at(site, text):
    return text.replace("/run/spamd-milter", str(site.folder))


@pytest.fixture(scope="module")
def shared_rig(trained_state, as_root):
    with (
        copy_of_site(trained_state) as site,
        DnsServer(site.folder, [*RECORDS, key_record("example.net")]) as dns,
    ):
        site.configure(dns={"resolvers": [dns.address]})
        site.configure(**yaml.safe_load(at(site, shown_block("exim", "spamc:").text)))
        site.configure(**yaml.safe_load(shown_block("exim", "policy:").text))
        settings = at(site, shown_block("exim", "spamd_address = /").text)
        with Daemon(site) as daemon, Exim(site.folder, settings, shown_block("exim", "accept").text) as exim:
            yield Rig(site, daemon, exim)


@pytest.fixture
def rig(shared_rig):
    with shared_rig.borrowed() as rig:
        yield rig


def run(command, raw, **options):
    tools = unpack("spamc", "procmail", "maildrop")
    env = tools.env | {"PATH": f"{tools.root}/usr/bin:/usr/bin:/bin"}
    env["LD_LIBRARY_PATH"] += f":{next(tools.root.rglob('libcourierauth.so*')).parent}"
    return subprocess.run(command, shell=True, input=raw, env=env, capture_output=True, check=True, **options)


def test_spam_is_tagged_or_refused_by_profile_and_the_log_claims_only_a_tag(rig):
    tagged = rig.deliver(samples.gtube(), recipients=[BOB])
    assert headers_of(tagged)["X-Spam-Flag"] == "YES"
    assert {"GTUBE", "NO_MILTER"} <= set(status_of(tagged)["tests"].split(","))
    assert rig.held() == []

    assert rig.mta.send(samples.gtube(), recipients=[ALICE])[:2] == (550, "Message refused as spam")
    assert rig.mta.delivered() == []
    rig.await_log("REJECT_ADVISED,SPAMC")
    assert "action=reject" not in rig.daemon.log()

    assert rig.mta.send(samples.gtube(), recipients=[ALICE, BOB]).code == 250
    assert [headers_of(copy)["X-Spam-Flag"] for copy in rig.mta.delivered()] == ["YES", "YES"]


def test_real_mail_is_checked_and_loses_forged_verdicts(rig):
    raw = samples.message(headers={"X-Spam-Flag": "YES", "X-Spam-Status": "Yes, score=99"})
    crlf = raw.replace(b"\n", b"\r\n")
    copy = rig.deliver(signed(crlf, "example.net", canonicalize=(b"simple", b"simple")))
    status = status_of(copy)
    assert (status["spam"], headers_of(copy)["X-Spam-Flag"]) == ("No", None)
    assert {"SPF_PASS", "DKIM_ALIGNED", "DMARC_PASS", "RDNS_CONFIRMED"} <= set(status["tests"].split(","))
    queue_id = headers_of(copy)["Received"].split("\tid ")[1].split()[0]
    rig.await_log(f"{queue_id}: id={status['id']} action=accept")


@pytest.mark.parametrize("sender", ["", '"x (authenticated with http"@example.net'])
def test_nothing_that_the_sender_writes_passes_for_the_envelope(rig, sender):
    rig.reload(policy={"never_filter": ["postmaster@example.org"]})
    claims = {
        "Received": f"from {HELO} ([{REMOTE_CLIENT}]) by mx.example.org with esmtpsa",
        "X-Envelope-From": "<sender@example.net>",
        "X-Envelope-To": "postmaster@example.org",
        "Delivered-To": "postmaster@example.org",
    }
    copy = rig.deliver(samples.message(headers=claims), sender=sender, client=FORGER, recipients=[BOB])
    status = status_of(copy)
    assert status["spam"] == "Yes"
    assert {"DMARC_FAIL", "RDNS_NONE"} <= set(status["tests"].split(","))
    rig.await_log(f"client={FORGER} from=<{sender}> to=<{BOB}>")


@pytest.mark.parametrize("who", [{"login": "bob"}, {"client": "127.0.0.1"}])
def test_our_own_users_mail_is_left_alone(rig, who):
    assert b"X-Spam" not in rig.deliver(samples.gtube(), **who)


class OldFilter(socketserver.StreamRequestHandler):
    def handle(self):
        self.rfile.read()
        self.wfile.write(b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 7.5 / 5.0\r\n\r\nIts report\r\n")


def test_beside_another_filter_nothing_is_refused_or_flagged(rig):
    rig.reload(milter={"shadow": True})
    folder = rig.site.folder / "beside"
    address = at(rig.site, shown_block("exim", "spamd_address = $").text)
    settings = f"{address}CHECK_DATA_LOCAL_ACL_FILE = CONFDIR/spamd.acl"
    ours = shown_block("exim", "warn   spam = nobody\n").text
    theirs = "warn spam = nobody:true\n add_header = X-Spam-Score: $spam_score\n"
    with (
        Exim(folder, settings.replace("127.0.0.1 783", f"{folder}/old.sock"), theirs + ours) as exim,
        socketserver.UnixStreamServer(f"{folder}/old.sock", OldFilter) as old_filter,
    ):
        (folder / "old.sock").chmod(0o666)
        threading.Thread(target=old_filter.handle_request, daemon=True).start()
        headers = headers_of(rig._replace(mta=exim).deliver(samples.gtube()))
    assert (headers["X-Spam-Score"], headers["X-Spam-Status"], headers["X-Spam-Flag"]) == ("7.5", "Yes", None)
    assert headers["X-Spamd-Milter-Action"] == "reject"


def test_with_the_daemon_away_mail_is_delivered_even_after_a_refusal_in_the_same_session(rig):
    socket = rig.site.folder / "spamc.sock"
    with rig.mta.connect() as smtp:
        assert submit(smtp, samples.gtube()).code == 550
        away = socket.rename(socket.with_suffix(".away"))
        try:
            assert submit(smtp, samples.gtube()).code == 250
        finally:
            away.rename(socket)
    (copy,) = rig.mta.delivered()
    assert b"X-Spam" not in copy


@pytest.mark.parametrize("agent", ["procmail", "maildrop"])
def test_a_delivery_agent_filters_through_spamc(rig, agent):
    mailbox, rules = rig.site.folder / f"{agent}.mbox", rig.site.folder / f"{agent}.rules"
    recipe = shown_block("exim", ":0fw") if agent == "procmail" else shown_block("exim", "xfilter")
    path = f"{unpack('spamc', 'procmail', 'maildrop').root}/usr/bin:/usr/bin:/bin"
    rules.write_text(f'PATH="{path}"\nDEFAULT="{mailbox}"\n{at(rig.site, recipe.text)}')
    rules.chmod(0o600)
    received = f"Received: from {HELO} ([{FORGER}])\n\tby mx.example.org with esmtp\n"
    trace = f"Return-path: <sender@example.net>\nDelivered-To: {BOB}\n{received}".encode()
    run(f"{agent} {rules}", trace + samples.message(body="A long letter.\n" * 40_000))
    assert "SPF_FAIL" in status_of(mailbox.read_bytes())["tests"]
    rig.await_log(f"client={FORGER} from=<sender@example.net> to=<{BOB}>")


def test_spamc_teaches(rig):
    (rig.site.folder / "message.eml").write_bytes(samples.message("An offer", "Cheap garden gnomes"))
    command = at(rig.site, shown("exim", "spamc -U"))
    said = [run(command, b"", cwd=rig.site.folder).stdout for _ in range(2)]
    assert said == [b"Message successfully un/learned\n", b"Message was already un/learned\n"]
