"""Rules, campaigns and logins in the staff's pages."""

import shlex
import time

from msgspec.structs import replace

from spamd.logins.freezing import reports_for
from spamd.policy.admin_rules import list_rules
from spamd.store.database import writing
from spamd.store.logins import Standing, put_standing
from tests.metrics.campaigns import ORIGINAL, decided, log, phish

ANN = "ann@example.org"
RULE = {"name": "parcel", "action": "reject", "subject": "secret <b>fee", "link": "", "until": "7d"}


def test_a_rule_is_added_counted_and_removed(site, config, admin, helpdesk):
    site.configure(policy={"harshest_action": "tag", "rules": {"fixed": {"attachment": ["*.iso"]}}})
    page = admin.post("/admin/rules", **RULE)
    assert "Added the rule parcel: --action reject --subject 'secret <b>fee' --until" in page.text
    assert "It is capped" in page.text and page.values("remove") == ["parcel"]
    (added,) = list_rules(config)
    assert 6.9 < (added.rule.end - time.time()) / 86400 < 7.1

    hit = decided("a1", phish(1))
    log(config, replace(hit, decision=replace(hit.decision, reasons=("RULE:parcel",))))
    page = helpdesk.get("/admin/rules")
    assert "1 hit, the last at" in page.text and "0 hits, in the config" in page.text
    assert "secret" not in page.html + helpdesk.get("/admin/log").html
    assert helpdesk.post("/admin/rules", remove="parcel").status == 403

    assert "can only be removed there" in admin.post("/admin/rules", remove="fixed").text
    for _click in range(2):
        assert "Removed the rule parcel" in admin.post("/admin/rules", remove="parcel", once="1").text
    assert list_rules(config) == []


def test_a_refused_rule_names_its_cause_and_keeps_what_was_typed(config, admin):
    for typed, cause in (
        ({"subject": " "}, "would match all mail"),
        ({"subject": "/(/"}, "no RE2 pattern"),
        ({"action": "accept"}, "accept rule"),
        ({"action": "burn"}, "burn"),
        ({"until": "soon"}, "is not YYYY-MM-DD"),
        ({"until": "2001-01-01"}, "has passed"),
        ({"name": "my rule"}, "cannot name a rule"),
    ):
        page = admin.post("/admin/rules", **RULE | typed)
        assert page.status == 400 and cause in page.all("[role=alert]")[0]
        assert page.values("subject") == [(RULE | typed)["subject"]]
    assert list_rules(config) == []


def test_a_campaign_shows_its_copies_and_the_command_for_root(config, admin, helpdesk):
    copies = [decided(f"a{n}", phish(n), (f"u{n}@example.org",), f"192.0.2.{n}") for n in (1, 2, 3)]
    copies[0] = replace(copies[0], particulars=replace(copies[0].particulars, queue_id="4F;id"))
    log(config, *copies, decided("b1", ORIGINAL, proven=True))

    def found(visitor, **query):
        links = visitor.get("/admin/campaigns", **query).tree.css("a.subject")
        return sorted(each.attributes["href"].rpartition("/")[2] for each in links)

    assert (
        found(admin, like="a2")
        == found(admin, link="hxxps://pay.parcel-fee[.]example/1")
        == ["a1", "a2", "a3"]
    )
    assert found(helpdesk, client="192.0.2.2/31") == ["a2", "a3"]
    assert found(helpdesk, link="parcel-fee.example") == []
    assert list(map(shlex.split, admin.get("/admin/campaigns", like="4F;id").all(".command"))) == [
        ["spamdctl", "recall", "a1", "--similar"],
        ["spamdctl", "recall", "a1", "--similar", "--apply"],
    ]
    for query in ({"like": "ff"}, {"link": "parcel"}, {"client": "host"}, {"client": "2001:db8::/100"}):
        assert admin.get("/admin/campaigns", **query).status == 400


def test_a_login_is_thawed_and_frozen(site, config, admin, helpdesk):
    with writing(config) as db:
        put_standing(db, Standing(ANN, "frozen", time.time()))
    assert "too much of its mail scored as spam" in helpdesk.get("/admin/logins").text
    assert helpdesk.post("/admin/logins", do="thaw", login=ANN).status == 403

    page = admin.post("/admin/logins", do="thaw", login=ANN)
    assert f"{ANN} may send mail" in page.text and "No login stands out" in page.text
    assert "is not frozen" in admin.post("/admin/logins", do="thaw", login=ANN).text
    assert "is not one login" in admin.post("/admin/logins", do="freeze", login="@example.org").text
    assert f"{ANN} is frozen" in admin.post("/admin/logins", do="freeze", login=" Ann@Example.org").text
    assert [each.state for each in reports_for(config, ANN)] == ["frozen by hand"]
    assert f"Froze sending for {ANN}" in admin.get("/admin/log").text

    site.configure(milter={"shadow": True})
    page = admin.post("/admin/logins", do="freeze", login="bob")
    assert "shadow mode refuses no mail" in page.text and "bob is frozen" not in page.text
