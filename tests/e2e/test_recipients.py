"""Aliases, lists, `find` and `user erase`, from the mail server's own tables to the mailboxes."""

import json
import os
import re
import shutil
import time
from contextlib import suppress

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.mta import delivered_to
from harness.postfix import Postfix
from harness.processes import wait_until
from spamd.recipients import Directory
from spamd.recipients.directory import FRESH_SECONDS
from tests.recipients.tables import PostfixSite

ALICE, BOB, CAROL = (f"{name}@example.org" for name in ("alice", "bob", "carol"))
SALES, TEAM, DESK = "sales@example.org", "team@example.org", "desk@example.org"


@pytest.fixture
def postfix(site, as_root):
    """The daemon runs as an ordinary user, with one table that can be listed and one that cannot."""
    site.configure(milter={"socket_access": "everyone"}, metrics={"log_subjects": True})
    site.folder.chmod(0o777)
    site.state_dir.mkdir()
    shutil.chown(site.state_dir, "nobody")
    tables = PostfixSite(site, Postfix(site.folder, [site.socket], release_port=site.release_port))
    listed = tables.table("hash", "virtual", f"{SALES} {BOB}\n{TEAM} {BOB}, {CAROL}\n")
    tables.set(virtual_alias_maps=f"{listed} {tables.sql_table('sql', {DESK: BOB})}")
    env = {name: tables.mta.env[name] for name in ("PATH", "LD_LIBRARY_PATH")}
    with Daemon(site, env, user="nobody") as tables.daemon, tables.mta:
        wait_until(lambda: Directory(tables.config).owners(SALES) == (BOB,), "the aliases to be read")
        yield tables
    print(tables.daemon.log())


def reached(mta, raw, *recipients, sender="bounce@example.net"):
    """The mailboxes that got it."""
    assert mta.send(raw, sender=sender, recipients=recipients).code == 250
    mailboxes = sorted(map(delivered_to, mta.delivered()))
    mta.clear()
    return mailboxes


def found(site, *options, count):
    def rows():
        lines = site.ctl("find", "--json", *options).stdout.splitlines()
        return list(map(json.loads, lines)) if len(lines) >= count else None

    return wait_until(rows, "the decisions to be logged")


def mentions(folder, pattern):
    named = []
    for path in folder.rglob("*"):
        # The daemon's drafts and journals come and go.
        with suppress(FileNotFoundError):
            if path.is_file() and re.search(pattern, bytes(path) + path.read_bytes(), re.IGNORECASE):
                named.append(path)
    return named


def test_a_users_list_covers_their_aliases_and_erasing_leaves_no_trace(site, postfix):
    mta, news = postfix.mta, samples.message("Offers", sender="news@shop.example", to="list@shop.example")
    assert reached(mta, samples.message(headers={"Message-ID": "<1@example.net>"}), DESK) == [BOB]
    wait_until(lambda: Directory(postfix.config).owners(DESK) == (BOB,), "the SQL table to be asked")

    site.ctl("block", "add", "--user", SALES, "*.example")
    site.ctl("user", "profile", DESK, "average")
    # Each scorer keeps its own answers so long, so one that obeys the block says nothing of the next.
    time.sleep(FRESH_SECONDS)
    assert reached(mta, news, "bob+x@example.org") == []
    assert reached(mta, news, DESK, sender="bounce-bob=example.org@example.net") == []
    assert reached(mta, news, TEAM) == [BOB, CAROL]
    assert reached(mta, news, SALES, ALICE) == [ALICE]
    assert reached(mta, samples.gtube(), BOB, CAROL) == []
    assert reached(mta, samples.message(f"From {BOB}", sender=BOB), CAROL, sender=BOB) == [CAROL]
    junk = samples.message("Pills", "Cheap pills by post, and no questions asked of anyone", "x@example.com")
    site.ctl("learn", "spam", "--user", BOB, "-", input=junk)
    assert mta.send(junk, recipients=[SALES]).code == 250
    assert b"CORRECTED_SPAM" in mta.delivered()[0]
    mta.clear()

    # The last message, which would bring him back if it were logged after the erasure.
    found(site, "--from", "x@example.com", count=1)
    found(site, "--from", BOB, count=1)
    split = found(site, "--from", "shop.example", "--to", ALICE, "--since", "yesterday", count=1)[0]
    assert [(each["address"], each["action"], each["state"]) for each in split["recipients"]] == [
        (SALES, "quarantine", "held"),
        (ALICE, "accept", None),
    ]
    shown = site.ctl("find", "--queue-id", split["queue_id"]).stdout
    assert f"{SALES}: held" in shown and "the sender is on a block list" in shown and "Offers" in shown
    assert found(site, "--message-id", "1@example.net", "--to", BOB, count=1)[0]["action"] == "accept"

    exported = site.ctl("user", "export", SALES).stdout
    parts = json.loads(exported)
    assert (parts["user"], parts["profile"], len(parts["labels"])) == (BOB, "average", 1)
    assert parts["lists"][0]["entry"] == "*.example"
    assert len(parts["decisions"]) >= 6 and "Subject: Offers" in parts["held"][0]["message"]
    assert "carol" not in exported and f'"{ALICE}"' not in exported

    names = rb"\b(bob|sales|desk)(\+x)?[@=]"
    assert mentions(site.state_dir, names)
    assert site.ctl("user", "erase", TEAM, check=False).returncode == os.EX_USAGE
    site.ctl("user", "erase", BOB)
    # The tables still have him, and are read again.
    postfix.table("hash", "virtual", f"{SALES} {BOB}\n{TEAM} {BOB}, {CAROL}\nnew@example.org {CAROL}\n")
    wait_until(lambda: Directory(postfix.config).owners("new@example.org") == (CAROL,), "a new reading")
    assert json.loads(site.ctl("user", "export", BOB).stdout)["decisions"] == []
    assert mentions(site.state_dir, names) == []
    assert Directory(postfix.config).is_shared(TEAM)
    (held,) = map(json.loads, site.ctl("quarantine", "list", "--json").stdout.splitlines())
    site.ctl("quarantine", "release", held["id"])
    assert list(map(delivered_to, mta.delivered())) == [CAROL]
    mta.clear()
    assert [each["address"] for each in found(site, "--to", ALICE, count=1)[0]["recipients"]] == [ALICE]

    assert reached(mta, news, BOB) == [BOB]
    wait_until(lambda: Directory(postfix.config).owners(SALES) == (BOB,), "new mail to make him a user again")


def test_mail_flows_while_the_daemon_cannot_read_a_table(site, postfix):
    (postfix.mta.config_dir / "sql.cf").chmod(0o600)
    wait_until(lambda: "fault=directory" in postfix.daemon.log(), "the fault to be logged")
    assert reached(postfix.mta, samples.message(), DESK, ALICE) == [ALICE, BOB]
    report = " ".join(site.ctl("doctor", check=False).stdout.split())
    assert re.search(r"alias table cannot be read.*sql\.cf.*Permission denied", report)
