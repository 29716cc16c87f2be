import base64
import json
import os
import re
import shutil
import sys
import time
from io import BytesIO
from pathlib import Path

import dkim
import pytest
from nacl.signing import SigningKey

from harness import CHECKOUT, samples
from harness.daemon import Daemon
from harness.debian import unpack
from harness.dovecot import Dovecot
from harness.mta import delivered_to
from harness.postfix import Postfix
from harness.processes import free_port, output_of, running, wait_for_port, wait_for_server, wait_until
from harness.sendmail import Sendmail
from spamd.admin.setup.release_listener import postfix_service, sendmail_option
from spamd.config import Config, load_config
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Holder

OUR_OWN = "boss@example.org"
MANUAL = (CHECKOUT / "docs/how-to/quarantine.md").read_text(encoding="utf-8")
KEY = SigningKey(bytes(range(32)))


@pytest.fixture
def site(site, as_root):
    """With no model, GTUBE alone is quarantined."""
    site.configure(quarantine={"min_free_megabytes": 0})
    return site


def held_ids(site, state="held"):
    rows = site.ctl("quarantine", "list", "--json", "--state", state).stdout.splitlines()
    return [json.loads(row)["id"] for row in rows]


def signed(raw):
    raw = raw.replace(b"\n", b"\r\n")
    signature = dkim.sign(
        raw,
        b"mail",
        b"example.net",
        base64.b64encode(bytes(KEY)),
        canonicalize=(b"simple", b"simple"),
        signature_algorithm=b"ed25519-sha256",
    )
    return signature + raw


def verifies(raw):
    record = b"v=DKIM1; k=ed25519; p=" + base64.b64encode(bytes(KEY.verify_key))
    return dkim.verify(raw, dnsfunc=lambda name, timeout: record)


def test_a_large_signed_message_to_a_bcc_and_an_alias_still_verifies(site):
    headers = (
        b"From:   Ann  <ann@example.net>\nTo:undisclosed-recipients:;\nSubject: Folded,\n\t oddly \n"
        b"Message-ID: <1@example.net>\nDate: Thu, 1 Jan 2026 00:00:00 +0000\n\n"
    )
    body = f"{samples.GTUBE}\n.\n..\ntrailing space \nété\n".encode() + (b"0123456789" * 7 + b"\n") * 100_000
    settings = {"virtual_alias_maps": "inline:{sales@example.org=carol@example.org}"}
    mta = Postfix(site.folder, [site.socket], settings=settings)
    add_services(mta, postfix_service(load_config(site.config_path), chroot=False))
    with Daemon(site), mta:
        mta.send(signed(headers + body), recipients=["bob@example.org", "sales@example.org"])
        assert mta.delivered() == []
        site.ctl("quarantine", "release", *held_ids(site))
        copies = mta.delivered()
    assert sorted(map(delivered_to, copies)) == ["bob@example.org", "carol@example.org"]
    for copy in copies:
        assert b"X-Spam" not in copy
        assert verifies(copy)
    assert not verifies(copies[0].replace(b"oddly ", b"oddly"))


@pytest.fixture
def signer(site):
    """OpenDKIM as Debian sets it up: it signs our domain's mail from this machine."""
    package, port, log = unpack("opendkim"), free_port(), site.folder / "opendkim.log"
    key, conf = site.folder / "dkim.key", site.folder / "opendkim.conf"
    output_of(["openssl", "genrsa", "-out", key, "1024"])
    conf.write_text(
        f"Mode s\nDomain example.org\nSelector ours\nKeyFile {key}\nRequireSafeKeys no\n"
        f"Socket inet:{port}@127.0.0.1\n"
    )
    env = package.env | {"LD_LIBRARY_PATH": f"{package.library_path}:{package.root}/usr/lib"}
    with running([package.root / "usr/sbin/opendkim", "-f", "-x", conf], log, env) as process:
        wait_for_server(process, port, log)
        yield f"inet:{port}@127.0.0.1"
        process.kill()


@pytest.fixture
def scanner(site):
    port, log = free_port(), site.folder / "virus.log"
    argv = [sys.executable, Path(__file__).with_name("virus_milter.py"), f"inet:{port}@127.0.0.1"]
    with running(argv, log) as process:
        wait_for_server(process, port, log)
        yield argv[-1]
        process.kill()


def add_services(mta, *services):
    with (mta.config_dir / "master.cf").open("a") as master_cf:
        master_cf.writelines(services)


def test_a_release_is_scanned_like_all_mail_and_neither_held_again_nor_signed(site, signer, scanner):
    """The signer comes after us here, so only posing as the real client keeps it off."""
    port = free_port()
    settings = {
        "content_filter": f"scan:[127.0.0.1]:{port}",
        "smtpd_data_restrictions": "check_client_access inline:{127.0.0.1=OK}, "
        f"check_sender_access texthash:{site.folder}/senders",
    }
    (site.folder / "senders").write_text("")
    mta = Postfix(site.folder, [site.socket, signer, scanner], settings=settings)
    add_services(
        mta,
        postfix_service(load_config(site.config_path), chroot=False),
        "scan unix - - n - - smtp\n",
        f"127.0.0.1:{port} inet n - n - - smtpd -o content_filter= -o myhostname=scanner.example.org "
        "-o receive_override_options=no_milters\n",
    )
    with Daemon(site), mta:
        mta.send(samples.message(sender=OUR_OWN), recipients=["bob@example.org"], client=None)
        assert b"s=ours" in mta.delivered("bob@example.org")[0]
        for word in ("harmless", "INFECTED"):
            mta.send(samples.message(body=f"{samples.GTUBE} {word}", sender=OUR_OWN))
        harmless, infected = held_ids(site)
        (site.folder / "senders").write_text("example.net REJECT\n")
        assert site.ctl("quarantine", "release", harmless).stderr == ""
        assert site.ctl("quarantine", "release", infected, check=False).returncode == os.EX_UNAVAILABLE
        (copy,) = mta.delivered("alice@example.org")
    assert held_ids(site) == [infected]
    assert b"by scanner.example.org" in copy
    assert b"X-Virus-Status: Clean" in copy
    assert re.search(rb"Received: from .*\[192\.0\.2\.25\]\)\s+by \S+ \(spamd-milter\)", copy)
    assert not re.search(rb"DKIM-Signature|X-Spam|X-Quarantine", copy)


def test_on_sendmail_a_release_is_scanned_and_loses_our_signature_alone(site, signer, scanner):
    listener = sendmail_option(load_config(site.config_path))
    with Daemon(site), Sendmail(site.folder, [signer, site.socket, scanner], mc_lines=[listener]) as mta:
        wait_for_port(site.release_port)
        mta.send(samples.message(sender=OUR_OWN), recipients=["bob@example.org"])
        assert b"s=ours" in mta.delivered("bob@example.org")[0]
        record = Record("a1", time.time(), "quarantine", "eve@example.net", ("alice@example.org",))
        forged = signed(samples.message(body=samples.GTUBE, sender=OUR_OWN))
        Holder(load_config(site.config_path)).hold(record, BytesIO(forged))
        site.ctl("quarantine", "release", record.id)
        (copy,) = mta.delivered("alice@example.org")
    assert b"X-Virus-Status: Clean" in copy
    assert (copy.count(b"DKIM-Signature"), b"d=example.net" in copy) == (1, True)
    assert not re.search(rb"X-Spam|X-Quarantine", copy)


def test_a_listener_without_milters_still_delivers_and_the_admin_is_told(site):
    mta = Postfix(site.folder, [site.socket])
    add_services(
        mta,
        f"127.0.0.1:{site.release_port} inet n - n - - smtpd -o smtpd_milters= -o content_filter= "
        "-o smtpd_authorized_xclient_hosts=\n",
    )
    with Daemon(site), mta:
        mta.send(samples.gtube())
        assert "may skip your virus scanner" in site.ctl("quarantine", "release", *held_ids(site)).stderr
        assert len(mta.delivered()) == 1


def test_through_the_ordinary_listener_a_release_passes_once_and_a_replay_is_caught(site, mta_kind):
    mta = mta_kind(site.folder, [site.socket])
    site.configure(quarantine={"smtp": f"127.0.0.1:{mta.port}"})
    with Daemon(site), mta:
        mta.send(samples.message(samples.GTUBE, samples.GTUBE))
        site.ctl("quarantine", "digest")
        site.ctl("quarantine", "release", *held_ids(site))
        digest, copy = mta.delivered()
        assert b"Subject: 1 message held" in digest
        assert b"X-Spam" not in digest + copy
        assert held_ids(site) == []
        mta.send(copy[copy.index(b"Received:") :], client=None)
        assert (len(mta.delivered()), len(held_ids(site))) == (2, 1)


def test_a_rejected_message_is_released_by_the_id_in_the_reply(site):
    site.configure(profile="aggressive")
    with Daemon(site), Postfix(site.folder, [site.socket], release_port=site.release_port) as mta:
        reply = mta.send(samples.gtube())
        assert (reply.code, held_ids(site)) == (550, [])
        site.ctl("quarantine", "release", re.search(r"id=(\w+)", reply.text)[1])
        (copy,) = mta.delivered()
    assert copy.endswith(samples.gtube())


def test_term_during_the_daemons_round_of_digests_tells_each_once(site):
    users = [f"user{number}@example.org" for number in range(60)]
    record = Record("a1", time.time(), "quarantine", "", tuple(users))
    Holder(load_config(site.config_path)).hold(record, BytesIO(samples.message()))
    with Postfix(site.folder, [site.socket], release_port=site.release_port) as mta:
        with Daemon(site):
            wait_until(lambda: any(mta.maildir(users[0]).glob("new/*")), "the first digest")
        with Daemon(site):
            wait_until(lambda: set(map(delivered_to, mta.delivered())) == set(users), "the rest")
        assert len(mta.delivered()) == len(users)


def test_the_manual_has_the_listeners_that_were_tested():
    assert postfix_service(Config()) in MANUAL
    assert sendmail_option(Config()) in MANUAL


def dovecot_with_reviewer(site, account):
    """With the manual's passwd-file line."""
    dovecot, users, home = Dovecot(site), site.folder / "users", site.folder / "reviewer"
    home.mkdir()
    shutil.chown(home, account)
    line = re.search(r"^review:HASH.*\n", MANUAL, re.MULTILINE)[0]
    line = line.replace("/home/spam-review", str(home)).replace("/var/lib/spamd-milter", str(site.state_dir))
    users.write_text(line.replace("spam-review", account))
    config = dovecot.home / "dovecot.conf"
    config.write_text(f"userdb {{\n  driver = passwd-file\n  args = {users}\n}}\n{config.read_text()}")
    return dovecot


def test_a_reviewer_releases_and_confirms_over_imap(site):
    service, reviewer = "news", "backup"
    site.state_dir.mkdir(0o711)
    shutil.chown(site.state_dir, service, service)
    site.configure(milter={"socket": f"inet:{free_port()}@127.0.0.1"}, quarantine={"group": reviewer})
    site.ctl("quarantine", "init")
    with (
        Daemon(site, user=service, group=service, extra_groups=[reviewer]) as daemon,
        Postfix(site.folder, [site.socket], release_port=site.release_port) as mta,
        dovecot_with_reviewer(site, reviewer) as dovecot,
    ):
        for subject in ("Wanted", "Unwanted", "Undecided"):
            mta.send(samples.message(subject, samples.GTUBE), recipients=["bob@example.org"])
        wanted, unwanted, undecided = held_ids(site)
        assert sorted(dovecot.subjects("review", "INBOX")) == ["Undecided", "Unwanted", "Wanted"]
        dovecot.move("review", "Unwanted", "INBOX", "Confirmed")
        dovecot.move("review", "Undecided", "INBOX", "Trash")
        dovecot.move("review", "Wanted", "INBOX", "Released")
        wait_until(lambda: f"id={wanted} released" in daemon.log(), "the release")
        assert dovecot.subjects("review", "Released") == ["Wanted"]
        (copy,) = mta.delivered("bob@example.org")
        assert b"Subject: Wanted" in copy
        assert daemon.metric("spamd_faults_total", cause="upkeep") == 0
        assert daemon.metric("spamd_quarantine_messages", state="held") == 1
    assert (held_ids(site, "confirmed"), held_ids(site)) == ([unwanted], [undecided])
