"""A domain's admin, on every route of the app.

A route must refuse them, or be named below and get each of the requests here. Whatever belongs to another
domain has the word "zed" in it, or is about a message that only that domain got.
"""

import re
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from harness import samples
from spamd.logins import freezing
from spamd.policy import admin_rules, preferences
from spamd.quarantine.index import Index
from spamd.store.database import reading
from spamd.store.logins import standings
from tests.metrics.campaigns import decided, log, phish

OURS, ANN = "example.org", "ann@example.org"
ZED, ZED_BELOW, ANN_ABROAD = "zed@other.example", "zed@sub.example.org", "zed-ann@other.example"
ALIAS_OF_ZED, TEAM = "boss@example.org", "zed-team@other.example"
BOUNCES = "bounce-zed=other.example@example.net"
FOREIGN_NAMES = (ZED, ZED_BELOW, ANN_ABROAD, ALIAS_OF_ZED, "zed", "@other.example", "other.example")
# What each route that a domain's admin may use must show of their own.
PAGES = {
    "staff.overview": OURS,
    "staff.find": ANN,
    "staff.mail": ANN,
    "staff.message": ANN,
    "staff.lists": "friend@example.net",
    "staff.campaigns": ANN,
    "staff.logins": ANN,
    "staff.log": ANN,
}
# These show and change nothing of any domain, or lead to one of the pages above.
NEUTRAL = {"static", "staff.working", "staff.sign_out"}


@pytest.fixture
def world(site, config, aliases, hold, admin, visit, link):
    site.configure(metrics={"log_subjects": True})
    aliases({ANN: (ANN,), ANN_ABROAD: (ANN,), ZED: (ZED,), ALIAS_OF_ZED: (ZED,), TEAM: (ANN, ZED)})
    shared = hold(phish(1), recipients=(ZED, ANN, ANN_ABROAD, ZED_BELOW), queue_id="SHARED", sender=BOUNCES)
    theirs = [
        hold(
            samples.message("For zed", "Only zed.", "zed@example.net"), recipients=(each,), queue_id="THEIRS"
        )
        for each in (ZED, ZED_BELOW, ANN_ABROAD)
    ]
    logged = decided(shared, phish(1), (ZED, ANN, ANN_ABROAD, ZED_BELOW), "192.0.2.1")
    log(
        config,
        replace(logged, particulars=replace(logged.particulars, sender=BOUNCES)),
        *(
            decided(name, phish(2, sender="zed@example.net"), (each,), "192.0.2.1")
            for name, each in (("dead01", ZED), ("dead02", ZED_BELOW), ("dead03", ANN_ABROAD))
        ),
    )
    admin_rules.add_rule(config, "zed", admin_rules.rule_from("tag", {"subject": ["zed's word"]}))
    for whose in (ANN, f"@{OURS}"):
        preferences.add_entries(config, "allow", ["friend@example.net"], whose)
    for login in (ANN, ZED, ZED_BELOW):
        freezing.freeze(config, login)
    # The other domain's admin has the same name as ours.
    other, batches = visit(link("dana", "admin", domain="other.example")), []
    other.get(f"/admin/mail/{shared}")
    other.get("/admin/find", to=ZED, **{"from": ANN})
    for staff, whose in ((other, ZED), (other, "@other.example"), (admin, ""), (admin, ZED_BELOW)):
        page = staff.post(f"/admin/lists?whose={whose}", do="block", entry="zed@example.net")
        batches += page.values("batch")
    admin.post(f"/admin/lists?whose={ANN}", do="allow", entry="aunt@example.net")
    return SimpleNamespace(shared=shared, theirs=[*theirs, "dead01", "dead02", "dead03"], batches=batches)


@pytest.fixture
def dana(visit, link):
    return visit(link("dana", "admin", domain=OURS))


def routes(app, method, ids):
    """Yield each endpoint with each of its paths. Users' pages and sign-in take no cookie of staff."""
    for rule in app.url_map.iter_rules():
        if (
            method in rule.methods
            and rule.endpoint not in NEUTRAL
            and not rule.endpoint.startswith("signin.")
        ):
            for path in dict.fromkeys(re.sub("<.*?>", each, rule.rule) for each in ids):
                yield rule.endpoint, path


def test_no_page_shows_anything_of_another_domain(app, world, dana, admin):
    ids = [world.shared, *world.theirs, "SHARED", "THEIRS"]
    queries = [
        {},
        {"box": "confirmed"},
        {"q": "For"},
        {"client": "192.0.2.1"},
        {"link": "parcel-fee.example"},
        {"from": "example.net"},
        *({"id": each, "like": each} for each in ids),
        *({"to": each, "whose": each, "who": each} for each in (*FOREIGN_NAMES, ANN, OURS, "dana")),
        *({"q": each} for each in FOREIGN_NAMES),
    ]

    def leaks(page, query):
        html = page.html
        for typed in query.values():
            html = html.replace(typed, "").replace(typed.replace("@", "%40"), "")
        return re.findall("|".join([".{0,40}zed(?<!ized)", *world.theirs]), html)

    with_own, open_to_site = set(), set()
    # The log comes first, since it repeats what its reader has searched for.
    for endpoint, path in sorted(routes(app, "GET", ids), key=lambda route: route[0] != "staff.log"):
        for query in queries if endpoint in PAGES.keys() - {"staff.message", "staff.overview"} else [{}]:
            page = dana.get(path, **query)
            assert not leaks(page, query) and page.status < 500, (path, query)
            if endpoint in PAGES and PAGES[endpoint] in page.text and ANN not in query.values():
                with_own.add(endpoint)
            assert endpoint in PAGES or page.status == 403 or page.values("address"), path
            if endpoint in PAGES and endpoint not in open_to_site and leaks(admin.get(path, **query), query):
                open_to_site.add(endpoint)
    assert with_own == set(PAGES) and open_to_site >= set(PAGES) - {"staff.overview"}
    weighed = ["Its words" in each.get(f"/admin/mail/{world.shared}").text for each in (admin, dana)]
    assert weighed == [True, False]
    for each in world.theirs:
        assert dana.get(f"/admin/mail/{each}").text == dana.get("/admin/mail/00ff").text


def test_no_form_changes_anything_of_another_domain(app, config, world, mta, dana):
    def state():
        with reading(config) as db:
            logins = {(each.login, each.state) for each in standings(db)}
        held = Index(config).states([world.shared, *world.theirs])
        return {
            *((to, name, state) for name, states in held.items() for to, state in states.items()),
            *((each.scope, each.entry, each.kind) for each in preferences.list_entries(config, None)),
            *(("rule", each.name) for each in admin_rules.list_rules(config)),
            *logins,
        }

    verbs = ("spam", "unmark", "block", "deliver", "deliver again")
    entries = {"unblock": "zed@example.net", "allow": "example.net", "block": "pest@example.com"}
    names = (*FOREIGN_NAMES, TEAM, "", ANN)
    forms = {
        "staff.change_list": [
            {"do": do, "entry": entry, "whose": name} for name in names for do, entry in entries.items()
        ],
        "staff.change_login": [{"do": do, "login": name} for name in names for do in ("thaw", "freeze")],
        "staff.review": [
            *(
                {"do": "deliver", "id": world.shared, key: name}
                for name in (ZED, ANN_ABROAD, "zed")
                for key in ("address", "recipient")
            ),
            *({"do": do, "id": each} for each in (*world.theirs[:3], world.shared) for do in verbs),
        ],
        "staff.undo": [{"batch": batch} for batch in world.batches],
    }
    assert len(world.batches) == 4
    changing, before = set(), state()
    for endpoint, path in sorted(routes(app, "POST", [world.shared])):
        if endpoint not in forms:
            assert dana.post(path).status == 403, path
        for form in list(forms.get(endpoint, ())):
            page, after = dana.post(path, **form), state()
            assert page.status < 500 and ("zed" in str(form) or "zed" not in page.text), (path, form)
            assert {each[0] for each in before ^ after} <= {ANN, f"@{OURS}"}, (path, form)
            if before != after:
                changing.add(endpoint)
            forms["staff.undo"] += [{"batch": own} for own in page.values("batch")[:1]]
            before = after
    assert changing == set(forms)
    assert (ANN, world.shared, "released") in before


def test_links_are_made_and_revoked_by_domain(site, visit, admin):
    site.configure(milter={"local_domains": [OURS, "other.example"]})
    ours, theirs = (
        visit(site.ctl("web", "link", "--admin", "--name", "dana", "--domain", each).stdout.strip())
        for each in (" @Example.ORG", "other.example")
    )
    assert ours.first.all(".who") == [f"dana admin of {OURS}"]
    for verb, typo in (("link", "exmaple.org"), ("link", ""), ("revoke", "exmaple.org")):
        refused = site.ctl("web", verb, "--admin", "--domain", typo, check=False)
        assert refused.returncode and not refused.stdout and typo in refused.stderr
    site.ctl("web", "revoke", "--admin", "--domain", OURS)
    assert [each.get("/admin/log").status for each in (ours, theirs, admin)] == [403, 200, 200]
