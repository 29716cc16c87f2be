import base64
import json
import re
import shutil

import dkim
import pytest
from nacl.signing import SigningKey

from harness import CHECKOUT, samples
from harness.daemon import Daemon
from harness.dovecot import Dovecot
from harness.mta import delivered_to
from harness.postfix import Postfix
from harness.processes import free_port, wait_for_port, wait_until
from harness.sendmail import Sendmail
from spamd.config import Config, load_config
from spamd.quarantine.listener import postfix_service, sendmail_option

MANUAL = (CHECKOUT / "docs/quarantine.md").read_text(encoding="utf-8")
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
    with (mta.config_dir / "master.cf").open("a") as services:
        services.write(postfix_service(load_config(site.config_path)))
    with Daemon(site) as daemon, mta:
        mta.send(signed(headers + body), recipients=["bob@example.org", "sales@example.org"])
        assert mta.delivered() == []
        site.ctl("quarantine", "release", *held_ids(site))
        copies = mta.delivered()
        assert daemon.metric("spamd_messages_total") + daemon.metric("spamd_unfiltered_total") == 1
    assert sorted(map(delivered_to, copies)) == ["bob@example.org", "carol@example.org"]
    for copy in copies:
        assert b"X-Spam" not in copy
        assert verifies(copy)
    assert not verifies(copies[0].replace(b"oddly ", b"oddly"))


def test_the_listener_for_sendmail_runs_no_milter(site):
    listener = sendmail_option(load_config(site.config_path))
    with (
        Daemon(site) as daemon,
        Sendmail(site.folder, [site.socket], mc_lines=[listener]) as mta,
    ):
        wait_for_port(site.release_port)
        mta.send(samples.gtube())
        site.ctl("quarantine", "release", *held_ids(site))
        (copy,) = mta.delivered()
        assert b"X-Spam" not in copy
        assert daemon.metric("spamd_messages_total") + daemon.metric("spamd_unfiltered_total") == 1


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
