"""The lists' page says what the engine will do with a sender's mail."""

from contextlib import closing

import pytest

from harness import samples
from spamd.engine import Engine, Envelope
from spamd.policy.preferences import add_entries, list_entries
from spamd.policy.rulebook import Rulebook
from spamd.recipients import Directory

ALICE, BOB, TEAM = (f"{name}@example.org" for name in ("alice", "bob", "team"))
PEST = "pest@brand.example"


def stored(config):
    return [entry[:3] for entry in list_entries(config, None)]


def action_on(config, sender, recipient=ALICE):
    engine = Engine(config, None)
    try:
        return engine.decide(samples.message(sender=sender), Envelope(sender, (recipient,))).action
    finally:
        engine.close()


@pytest.mark.parametrize("typed", ["brand.example", "www.brand.example"])
def test_a_domain_comes_with_the_offer_of_its_subdomains(alice, config, typed):
    page = alice.post("/lists", do="block", entry=typed)
    assert f"only addresses that end in @{typed}" in page.text
    assert action_on(config, "offers@news.brand.example") == "accept"
    form = page.tree.css_first(".caveat form")
    assert form.text().strip() == "Block *.brand.example"
    page = alice.post("/lists", **{each.attrs["name"]: each.attrs["value"] for each in form.css("[name]")})
    assert ("Mail from *.brand.example will be held." in page.text, page.all(".caveat")) == (True, [])
    assert action_on(config, "offers@news.brand.example") == "quarantine"
    assert alice.post("/lists", do="block", entry="shop.brand.example").all(".caveat") == []


@pytest.mark.parametrize(
    ("settings", "verb", "said"),
    [
        ({"profile": "cautious"}, "block", "will be delivered with a spam mark."),
        ({"profile": "aggressive"}, "block", "will be refused."),
        ({"policy": {"block": [PEST]}}, "allow", "will reach the inbox, unless it is forged."),
        ({"policy": {"block": [PEST], "site_block_binds": True}}, "allow", "will be held. A setting of your"),
        ({"policy": {"never_filter": [ALICE]}}, "block", "will reach the inbox. A setting of your"),
        ({"policy": {"rules": {"a": {"action": "accept", "from": [PEST]}}}}, "block", "inbox. A setting of"),
        ({"policy": {"rules": {"a": {"action": "quarantine", "from": [PEST]}}}}, "allow", "held. A setting"),
        ({"milter": {"shadow": True}}, "block", "it stops no mail"),
    ],
)
def test_the_notice_says_what_the_engine_will_do(site, alice, settings, verb, said):
    site.configure(**settings)
    page = alice.post("/lists", do=verb, entry=PEST)
    assert said in page.text
    assert bool(page.all(".caveat")) == ("setting" in said or "no mail" in said)


def test_a_narrower_entry_and_a_shared_address_are_named(alice, config, aliases):
    aliases({TEAM: (ALICE, BOB)})
    add_entries(config, "allow", [PEST, "friend@other.example"], ALICE)
    (caveats,) = alice.post("/lists", do="block", entry="*.brand.example").all(".caveat")
    assert f"does not apply to {PEST}: a narrower" in caveats
    assert f"does not apply to mail to {TEAM}, which others read too" in caveats
    assert (action_on(config, PEST), action_on(config, "ad@brand.example", TEAM)) == ("accept", "accept")
    page = alice.post("/lists", do="unallow", entry=PEST)
    assert f"Mail from {PEST} will be held. Your entry *.brand.example decides that." in page.text
    assert "will be filtered as usual" in alice.post("/lists", do="unblock", entry="*.brand.example").text


@pytest.mark.parametrize(
    ("whose", "owner", "rivals"),
    [
        ("", "the whole site", f"*.example for {BOB}, {PEST} for eve@other.example."),
        ("example.org", "everyone at example.org", f"*.example for {BOB}."),
    ],
)
def test_staff_are_told_whose_own_entries_come_first(admin, config, whose, owner, rivals):
    add_entries(config, "allow", ["*.example", "friend@other.test"], BOB)
    add_entries(config, "allow", [PEST], "eve@other.example")
    page = admin.post("/admin/lists", whose=whose, do="block", entry="*.brand.example")
    assert f"Added *.brand.example to the block list of {owner}." in page.text
    assert page.all(".caveat") == [f"These entries on allow lists still come first: {rivals}"]


@pytest.mark.parametrize("entry", ["192.0.2.0/24", "2001:db8::1", "list:talk.example.net", "*.top"])
def test_every_form_of_entry_is_foretold(admin, entry):
    assert f"Mail from {entry} will be held." in admin.post("/admin/lists", do="block", entry=entry).text


def test_a_user_who_was_typed_and_not_shown_is_meant(admin, config):
    page = admin.post("/admin/lists", whose=BOB, do="block", entry=PEST)
    assert f"Added {PEST} to the block list of {BOB}." in page.text
    assert (page.all("h1"), stored(config)) == ([f"Lists of {BOB}"], [(BOB, PEST, "block")])
    page = admin.post("/admin/lists", whose="two words", do="allow", entry=PEST)
    assert (page.values("whose"), page.values("entry")) == (["two words"], [PEST])
    assert "is not one login" in page.text and len(stored(config)) == 1


@pytest.mark.parametrize("typed", ["two words", "*.exe", "ann@example", "https://brand.example/offers"])
def test_a_refused_entry_stays_in_its_box_with_plain_advice(alice, config, typed):
    page = alice.post("/lists", do="block", entry=typed)
    assert (page.values("entry"), stored(config)) == ([typed], [])
    assert "write it like ann@example.org or example.org." in page.text
    assert not [word for word in ("spamdctl", "LIST-ID", "192.0.2") if word in page.text]


def test_a_user_whose_mail_is_copied_decides_nothing_for_the_colleague(alice, config, aliases):
    aliases({ALICE: (ALICE, BOB), BOB: (BOB,)})
    page = alice.post("/lists", do="block", entry=PEST)
    assert f"does not apply to mail to {ALICE}, which others read too" in page.text
    assert action_on(config, PEST) == "accept"
    add_entries(config, "block", [PEST], BOB)
    assert action_on(config, PEST) == "quarantine"

    assert "the mildest of your settings and theirs" in alice.post("/settings", profile="aggressive").text
    with closing(Directory(config)) as directory, closing(Rulebook(config, directory)) as rulebook:
        assert [rulebook.profile(ALICE, user) for user in (ALICE, BOB)] == ["aggressive", "average"]
