import re
import shutil
import socketserver
import threading

import pytest
from msgspec.structs import replace

from harness import samples
from harness.mta import delivered_to
from spamd.admin.machine import Machine
from spamd.admin.setup import alias_tables
from spamd.admin.state.backup import back_up, restore
from spamd.cluster.fetching import fetch
from spamd.errors import UnavailableError
from spamd.recipients import Directory
from spamd.recipients.existence import is_local_recipient
from spamd.recipients.refresh import Refresher
from spamd.recipients.routes import may_be_smart_host

ALICE, BOB, CAROL = (f"{name}@example.org" for name in ("alice", "bob", "carol"))
VIRTUAL = """\
shop.example          anything
sales@example.org     bob@example.org
Team@example.org      alice@example.org,
                      sales@example.org
all@example.org       team@example.org, carol@example.org bob@example.org
bob-news@example.org  carol@example.org
alice@example.org     alice@example.org, carol@example.org
info@shop.example     Bob <bob@example.org>
@shop.example         carol@example.org
@old.example          @example.org
"""
ADDRESSES = [
    *(
        f"{name}@example.org"
        for name in "bob Sales team all bob-news bob-x bob_x sales-x alice nobody".split()
    ),
    *("info@shop.example", "info-x@shop.example", "any@shop.example", "bob@old.example", "team@old.example"),
]


def as_sql(text):
    lines = text.replace(",\n", ",").lower().splitlines()
    return dict(line.split(None, 1) for line in lines)


@pytest.mark.parametrize("kind", ["hash", "sqlite"])
def test_the_owners_are_those_whom_postfix_delivers_to(postfix, kind):
    table = (
        postfix.sql_table("virtual", as_sql(VIRTUAL))
        if kind == "sqlite"
        else postfix.table(kind, "v", VIRTUAL)
    )
    postfix.set(virtual_alias_maps=table, recipient_delimiter="-_", relay_domains="old.example")
    # A table that can be listed needs no mail to have come.
    directory = postfix.refreshed(*(ADDRESSES if kind == "sqlite" else ()))
    with postfix.mta as mta:
        for address in ADDRESSES:
            assert mta.send(samples.ham(1)[0], recipients=[address]).code == 250
            mailboxes = {re.sub("[-_]x@", "@", delivered_to(copy)) for copy in mta.delivered()}
            assert set(directory.owners(address)) == mailboxes, address
            mta.clear()
    assert {"sales@example.org", "info@shop.example"} < set(directory.names(BOB))
    assert "team@example.org" in set(directory.addresses(BOB)) - set(directory.names(BOB))
    assert directory.address(BOB) == BOB == directory.user("Sales-x@example.org")


def test_local_aliases_end_in_logins(postfix):
    members = postfix.mta.config_dir / "members"
    members.write_text("# staff\nann\nbob@example.org\n")
    aliases = f"""\
postmaster: root
root: Bob
staff: :include:{members}
tickets: "|/usr/bin/tracker --queue a,b", ann
ann: \\ann, ann@elsewhere.example
gone: gone@elsewhere.example
ping: pong
pong: ping
"""
    postfix.set(
        alias_maps=postfix.table("hash", "aliases", aliases, "postalias"),
        virtual_alias_maps=postfix.table("texthash", "v", "bob.ray@shop.example bob\nwebmaster ann\n"),
        local_transport="local:$myhostname",
        mydestination="localhost, example.org",
        myorigin="example.org",
        virtual_mailbox_domains="",
        virtual_mailbox_maps="",
    )
    directory = postfix.refreshed()
    expected = {
        "postmaster+x@localhost": "bob",
        "bob.ray@shop.example": "bob",
        "staff@example.org": "ann bob",
        "tickets@example.org": "ann tickets",
        "webmaster@localhost": "ann",
        "gone@example.org": "gone@elsewhere.example",
        "ping@example.org": "ping",
        "dave@example.org": "dave",
        "root@shop.example": "root@shop.example",
    }
    assert {address: " ".join(directory.owners(address)) for address in expected} == expected
    assert {"bob", BOB, "root@example.org", "bob.ray@shop.example"} < set(directory.names("bob"))
    assert directory.address("bob") == BOB
    assert directory.address("gone@elsewhere.example") == "gone@example.org"
    assert directory.user("postmaster") == "bob"


def test_a_login_names_a_mailbox_only_if_nobody_else_is_called_so(postfix):
    mailboxes = f"{BOB} a/bob/\nbob@b.example b/bob/\n{ALICE} a/alice/\nabuse@example.org a/alice/\n"
    postfix.set(virtual_mailbox_maps=postfix.table("hash", "boxes", mailboxes))
    directory = postfix.refreshed()
    assert directory.names(BOB) == (BOB,)
    assert directory.names("bob@b.example") == ("bob@b.example",)
    assert directory.names(ALICE) == (ALICE, "alice", "abuse@example.org")
    assert (directory.user("alice"), directory.user("bob")) == (ALICE, "bob")


def test_nothing_is_guessed_before_an_unlisted_table_was_asked(postfix):
    patterns = postfix.table("regexp", "r", f"/^(.*)\\.desk@example\\.org$/ $1@example.org\n/^@/ {BOB}\n")
    sql = postfix.sql_table("s", {"ann@shop.example": ALICE, "bob-ray@example.org": ALICE})
    listed = postfix.table("hash", "v", f"@shop.example {CAROL}\n")
    postfix.set(virtual_alias_maps=f"{patterns}, proxy:{sql}, {listed}", recipient_delimiter="-")
    addresses = [
        "bob.desk@example.org",
        "ann@shop.example",
        "bob-ray@example.org",
        "x@shop.example",
        "y@z.example",
    ]
    assert [postfix.refreshed().owners(address) for address in addresses[:3]] == [(a,) for a in addresses[:3]]
    directory = postfix.refreshed(*addresses)
    assert [directory.owners(address)[0] for address in addresses] == [
        BOB,
        ALICE,
        ALICE,
        CAROL,
        "y@z.example",
    ]

    stamp = directory.facts().changed
    assert postfix.refreshed(*addresses, "new@z.example").facts().changed == stamp
    postfix.sql_table("s", {"ann@shop.example": BOB})
    assert postfix.refreshed().owners("ann@shop.example") == (BOB,)
    assert directory.facts().changed > stamp


def test_a_changed_table_is_read_again_and_a_broken_one_keeps_its_answers(postfix):
    postfix.set(
        virtual_alias_maps=postfix.table("hash", "v", f"sales@example.org {BOB}\nx@example.org {BOB}\n")
    )
    refresher, directory = Refresher(postfix.config), Directory(postfix.config)
    refresher.run()
    postfix.table("hash", "v", f"sales@example.org {CAROL}\n")
    refresher.run()
    assert directory.owners("sales@example.org") == (CAROL,)
    assert directory.names(BOB) == (BOB, "bob")
    assert [finding.level for finding in alias_tables.findings(postfix.config)] == ["ok"]

    (postfix.mta.config_dir / "v.db").unlink()
    with pytest.raises(UnavailableError, match=r"v\.db: No such file"):
        refresher.run()
    assert directory.owners("sales@example.org") == (CAROL,)
    (finding,) = alias_tables.findings(postfix.config)
    assert finding.level == "fault" and "v.db" in finding.text

    postfix.table("hash", "v", "")
    refresher.run()
    assert directory.owners("sales@example.org") == ("sales@example.org",)
    assert not directory.facts().problems


def test_setup_lets_the_daemon_read_a_table_that_is_roots_alone(postfix):
    table = postfix.sql_table("s", {"sales@example.org": BOB})
    postfix.set(virtual_alias_maps=table)
    (postfix.mta.config_dir / "s.cf").chmod(0o600)
    postfix.site.state_dir.mkdir()
    shutil.chown(postfix.site.state_dir, "nobody")

    def shown(user):
        return postfix.site.ctl("user", "show", "sales@example.org", user=user, check=False).stdout

    assert BOB not in shown("nobody")
    machine = Machine(user="nobody")
    for change in list(alias_tables.changes(postfix.config, machine)):
        change.make()
    assert BOB in shown("nobody")
    assert not list(alias_tables.changes(postfix.config, machine))
    assert (postfix.mta.config_dir / "s.cf").stat().st_mode & 0o007 == 0


def test_only_our_own_recipients_are_local(postfix):
    forwards = {"shop.example": "x", "info@shop.example": "ann@far.example", "x@far.example": BOB}
    postfix.set(
        virtual_alias_maps=postfix.sql_table("s", forwards),
        virtual_mailbox_maps=postfix.table("texthash", "boxes", f"{BOB} bob/\n"),
        relay_domains="behind.example",
        mydestination="localhost",
        local_transport="local",
    )
    local = [BOB, "Bob+x@example.org", "info@shop.example", "any@behind.example", "root@localhost"]
    others = [
        "typo@example.org",
        "any@shop.example",
        "ann@far.example",
        "x@far.example",
        "typo@localhost",
        "bob",
    ]
    others += ["a%far.example@behind.example", "far!a@behind.example", "a@far.example@behind.example"]
    assert [each for each in (*local, *others) if is_local_recipient(postfix.config, each)] == local
    directory = postfix.refreshed("info@shop.example", "x@far.example", "any@behind.example")
    users = ("ann@far.example", BOB, "any@behind.example", "root")
    assert list(map(directory.is_outside, users)) == [True, False, False, False]
    assert postfix.refreshed().is_outside("ann@far.example")


def test_the_tables_are_read_again_after_a_restore(postfix, scratch):
    def owner_becomes(owner):
        postfix.set(virtual_alias_maps=postfix.table("hash", "v", f"sales@example.org {owner}\n"))
        for _ in range(2):
            refresher.run()

    refresher = Refresher(postfix.config)
    owner_becomes(ALICE)
    back_up(postfix.config, scratch / "backup")
    owner_becomes(BOB)
    restore(postfix.config, scratch / "backup")
    assert Directory(postfix.config).owners("sales@example.org") == (ALICE,)
    refresher.run()
    assert Directory(postfix.config).owners("sales@example.org") == (BOB,)


def test_a_host_that_only_relays_leaves_the_sites_aliases_alone(postfix, postgres, scratch):
    postfix.site.configure(database=postgres.empty_database())
    postfix.set(virtual_alias_maps=postfix.table("hash", "v", VIRTUAL))
    Refresher(postfix.config).run()
    postfix.set(virtual_alias_maps="")
    relay = Refresher(second := replace(postfix.config, state_dir=scratch / "second"))
    relay.notice(["sales@example.org"])
    relay.run()
    fetch(second)
    assert Directory(second).owners("sales@example.org") == (BOB,)

    Refresher(postfix.config).run()
    fetch(second)
    assert Directory(second).owners("sales@example.org") == ("sales@example.org",)


def test_mail_is_not_kept_from_an_owner_whom_the_tables_have_yet_to_name(postfix, trained_learner):
    bob, desk = "bob@example.org", "desk@example.org"
    postfix.set(virtual_alias_maps=postfix.sql_table("v", {desk: bob}))
    postfix.refreshed()
    spam = max(samples.spam(10, seed=1), key=lambda raw: trained_learner.decide(raw).log_odds)
    news = samples.message(sender="news@shop.example")
    trained_learner.ctl("block", "add", "shop.example")
    trained_learner.ctl("allow", "add", "--user", bob, "news@shop.example")

    def actions(address):
        return [trained_learner.decide(raw, address).action for raw in (spam, news)]

    assert actions(desk) == ["tag", "tag"]
    assert "ALLOW_LIST" not in trained_learner.decide(news, "carol@example.org").reasons
    assert "OWNER_UNKNOWN" in trained_learner.decide(spam, desk).reasons
    postfix.refreshed(desk, "carol@example.org")
    assert actions(desk) == ["quarantine", "accept"]
    assert actions("carol+x@example.org") == ["quarantine", "quarantine"]


class Socketmap(socketserver.BaseRequestHandler):
    """Answers as a daemon for sender rewriting does, with one entry."""

    def handle(self):
        while request := self.request.recv(1000):
            reply = b"OK sales@example.org" if b" srs0@example.org," in request else b"NOTFOUND "
            self.request.sendall(b"%d:%b," % (len(reply), reply))


@pytest.mark.parametrize("path", ["srs", "/srs"])
def test_a_socketmap_is_found_from_the_queue_folder(postfix, path):
    postfix.set(
        recipient_canonical_maps=f"socketmap:unix:{path}:reverse",
        virtual_alias_maps=postfix.table("hash", "v", VIRTUAL),
    )
    with socketserver.UnixStreamServer(str(postfix.mta.queue_dir / "srs"), Socketmap) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            directory = postfix.refreshed("srs0@example.org")
        finally:
            server.shutdown()
    assert directory.owners("srs0@example.org") == directory.owners("sales@example.org") == (BOB,)


@pytest.mark.parametrize(
    ("setting", "smart_hosts"),
    [
        ({"relayhost": "[Out.example.net]:587"}, ["[out.example.net]:587"]),
        ({"default_transport": "smtp:[out.example.net]"}, ["[out.example.net]:587"]),
        ({"sender_dependent_relayhost_maps": "static:[a.example]"}, ["[out.example.net]:587", "[inner]"]),
        ({"relayhost": ""}, []),
    ],
)
def test_the_route_to_a_smart_host_is_told_from_one_to_an_inner_host(postfix, setting, smart_hosts):
    postfix.set(**setting)
    next_hops = ["[out.example.net]:587", "[inner]"]
    assert [hop for hop in next_hops if may_be_smart_host(postfix.config, hop)] == smart_hosts
