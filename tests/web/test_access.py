"""Every route, as each role and as a stranger."""

import sqlite3
import time
from contextlib import closing
from itertools import product

import pytest

from harness import samples
from spamd.config import load_config
from spamd.engine import unscored
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars
from spamd.policy.preferences import add_entries, list_entries
from spamd.store.database import database_path
from spamd.web.app import HEADERS

ALICE, BOB, BCC, TEAM = (f"{name}@example.org" for name in ("alice", "bob", "hidden", "team"))
ROLES = ("stranger", "owner", "other", "shared", "helpdesk", "admin")
PUBLIC = dict.fromkeys(ROLES, 200)
USERS = {"owner": 200, "other": 200, "shared": 200}
PERSONS = {"owner": 200, "other": 200}
OWNER = {"owner": 200, "other": 404, "shared": 404}
STAFF, ADMIN = {"helpdesk": 200, "admin": 200}, {"admin": 200}
# The form, and the status for each role. Whoever is not named is refused.
ROUTES = {
    "GET /static/<path:filename>": ({}, PUBLIC),
    "GET /link": ({}, {}),
    "GET /sent": ({}, PUBLIC),
    "GET /signed-out": ({}, PUBLIC),
    "POST /ask": ({"address": "no address"}, dict.fromkeys(ROLES, 400)),
    "GET /": ({}, PUBLIC),
    "POST /": ({"do": "spam"}, OWNER),
    "GET /mail/<message_id>": ({}, OWNER),
    "GET /lists": ({}, PERSONS),
    "POST /lists": ({"do": "block", "entry": "pest.example"}, PERSONS),
    "GET /settings": ({}, PERSONS),
    "POST /settings": ({"profile": "cautious", "frequency": "weekly"}, PERSONS),
    "POST /undo": ({"batch": "0"}, USERS),
    "GET /working/<name>": ({}, USERS),
    "GET /admin/working/<name>": ({}, STAFF),
    "GET /admin/": ({}, STAFF),
    "GET /admin/find": ({}, STAFF),
    "GET /admin/mail": ({}, STAFF),
    "POST /admin/mail": ({"do": "spam"}, ADMIN),
    "GET /admin/mail/<message_id>": ({}, STAFF),
    "GET /admin/lists": ({}, STAFF),
    "POST /admin/lists": ({"do": "block", "entry": "pest.example"}, ADMIN),
    "GET /admin/labels": ({}, STAFF),
    "POST /admin/labels": ({"do": "accept", "batch": "0"}, ADMIN),
    "GET /admin/models": ({}, STAFF),
    "POST /admin/models": ({"do": "rollback", "version": "none"}, {"admin": 400}),
    "GET /admin/rules": ({}, STAFF),
    "POST /admin/rules": ({"name": "pest", "action": "tag", "subject": "pest"}, ADMIN),
    "GET /admin/campaigns": ({}, STAFF),
    "GET /admin/logins": ({}, STAFF),
    "POST /admin/logins": ({"do": "freeze", "login": "pest"}, ADMIN),
    "GET /admin/log": ({}, STAFF),
    "POST /admin/undo": ({"batch": "0"}, ADMIN),
    "POST /sign-out": ({}, USERS),
    "POST /admin/sign-out": ({}, {}),  # It leads to the page that refuses strangers.
}
MESSAGE_TEXT = ("Quokka", "Wombat", "Numbat")


@pytest.fixture
def held(site, hold, aliases):
    site.configure(metrics={"log_subjects": True})
    aliases({TEAM: (BOB, ALICE)})
    raw = samples.message("Quokka", "Wombat", "Numbat <eve@example.net>", f"{ALICE}, {BCC}", {"Cc": BCC})
    message_id = hold(raw, recipients=(ALICE, BCC), sender="bounce-hidden=example.org@example.net")
    about = Particulars("", (ALICE, BCC), from_address="eve@example.net", subject="Quokka")
    log = DecisionLog()
    log.append(LoggedDecision(message_id, time.time(), b"", unscored("NO_MODEL"), "quarantine", about))
    log.flush(load_config(site.config_path), time.time())
    return message_id


@pytest.fixture
def as_role(visit, link):
    holders = {"owner": [ALICE], "other": [BOB], "shared": [f"<{TEAM}>"]}
    return lambda role: visit("/" if role == "stranger" else link(*holders.get(role, ["pat", role])))


def ask(visitor, route, held, query="", **extra):
    method, path = route.split()
    path = path.replace("<message_id>", held).replace("<path:filename>", "style.css") + query
    return visitor.get(path) if method == "GET" else visitor.post(path, id=held, **ROUTES[route][0], **extra)


def state_of(config):
    """All but the log of views."""
    with closing(sqlite3.connect(database_path(config.state_dir))) as db:
        rows = [line for line in db.iterdump() if "web_log" not in line and "held_folders" not in line]
    files = (path for path in config.state_dir.glob("quarantine*/**/*") if path.is_file())
    return rows, {path: path.read_bytes() for path in files}


def test_no_route_is_left_out_of_these_tests(app):
    rules = app.url_map.iter_rules()
    assert {f"{how} {rule}" for rule in rules for how in rule.methods - {"HEAD", "OPTIONS"}} == set(ROUTES)


@pytest.mark.parametrize("role", ROLES)
def test_each_role_gets_its_own_and_no_more(role, as_role, held, config, listed):
    visitor = as_role(role)
    for route, (_, statuses) in ROUTES.items():
        page = ask(visitor, route, held)
        assert page.status == statuses.get(role, 403), route
        assert HEADERS.items() <= dict(page.response.headers).items(), route
        assert page.response.headers["Cache-Control"] == "no-store" or "static" in route
        if role not in ("owner", "admin"):
            assert not [word for word in MESSAGE_TEXT if word in page.html], route
        if role not in STAFF and "static" not in route:
            assert "hidden@" not in page.html and "hidden=example" not in page.html, route
    assert listed(ALICE, "confirmed") == [held] * (role in ("owner", "admin"))
    assert listed(BCC, "confirmed") == [held] * (role == "admin")
    whose = {"owner": [ALICE], "other": [BOB], "admin": [""]}.get(role, [])
    assert [entry.scope for entry in list_entries(config, None)] == whose


def test_no_parameter_leads_to_anothers_mail_or_lists(as_role, held, hold, config, listed):
    add_entries(config, "allow", ["friend@private.example"], ALICE)
    bob, own = as_role("other"), hold(recipients=(BOB,))
    names = ("to", "whose", "user", "owner", "recipient", "from", "q", "id", "box", "page")
    for route, value in product(("GET /", "GET /lists", "GET /settings"), (ALICE, "", "@example.org", held)):
        page = ask(bob, route, held, "?" + "&".join(f"{name}={value}" for name in names))
        assert (page.status, "Quokka" in page.html, "private.example" in page.html) == (200, False, False)
    assert bob.get(f"/mail/{held}").html == bob.get("/mail/00000000000000ff").html
    for verb in ("deliver", "allow", "spam", "block", "unmark"):
        assert bob.post("/", do=verb, id=held, recipient=ALICE).status == 404
    assert "1 message is no longer here" in bob.post("/", do="spam", id=[own, held], recipient=ALICE).text
    bob.post(f"/lists?whose={ALICE}", do="unallow", entry="friend@private.example")
    assert (listed(), len(list_entries(config, ALICE))) == ([held], 1)


def test_nobody_undoes_what_another_did(as_role, held, config, listed):
    done = as_role("owner").post("/", do="block", id=held)
    for role, path in (("other", "/undo"), ("shared", "/undo"), ("admin", "/admin/undo")):
        assert "nothing left to undo" in as_role(role).undo(done, path).text
    assert (listed(ALICE, "confirmed"), len(list_entries(config, ALICE))) == ([held], 1)


def test_a_shared_address_opens_its_own_mail_and_binds_nobody(as_role, held, hold, config, listed):
    to_team = hold(recipients=(TEAM, ALICE))
    team = as_role("shared")
    assert set(team.first.values("id")) == {to_team}
    assert ALICE not in team.first.html + team.get(f"/mail/{to_team}").html
    assert [team.post("/", do=verb, id=to_team).status for verb in ("block", "allow", "spam")] == [
        403,
        403,
        200,
    ]
    assert (listed(BOB), list_entries(config, None)) == ([to_team], [])


def test_an_address_that_reads_like_a_domain_gets_no_lists(visit, link):
    assert visit(link("*@example.org")).post("/lists", do="block", entry="bank.example").status == 403


def test_the_helpdesk_cannot_search_subjects(helpdesk, held):
    for word in ("quokka", "absent"):
        assert held in helpdesk.get("/admin/mail", q=word).html


def test_no_get_changes_anything(as_role, held, config, link, visit):
    visitors, fresh = list(map(as_role, ROLES)), link(ALICE)
    before = state_of(config)
    for visitor, (route, (form, _)) in product(visitors, ROUTES.items()):
        path = route.split()[1].replace("<message_id>", held)
        visitor.get(path, id=held, token=visitor.token, **form)
    assert [held in visit(fresh).first.html for _ in range(2)] == [True, True]
    assert state_of(config) == before


def test_forms_from_elsewhere_change_nothing(as_role, held, config):
    visitors = {role: as_role(role) for role in ("owner", "admin", "stranger")}
    forgeries = [
        {"token": ""},
        {"token": "é"},
        {"token": as_role("other").token},
        {"headers": {"Origin": "https://other.example"}},
        {"headers": {"Origin": "null", "Sec-Fetch-Site": "cross-site"}},
        {"headers": {"Sec-Fetch-Site": "same-site"}},
    ]
    before = state_of(config)
    for route, forgery in product((route for route in ROUTES if route.startswith("POST")), forgeries):
        role = "admin" if "/admin" in route else "stranger" if "/ask" in route else "owner"
        assert "did not come from this page" in ask(visitors[role], route, held, **forgery).text, route
    assert state_of(config) == before


def test_odd_input_is_never_an_internal_error(as_role, held):
    names = ("q", "from", "to", "whose", "who", "id", "page", "box", "since", "until", "key")
    values = (
        "",
        "%00",
        "%ff",
        "-1",
        "9" * 30,
        "'%22<>%25",
        "@",
        "*@*",
        "é@é.example",
        "0001-01-01",
        "9999-12-31",
    )
    for role, paths in (
        ("owner", ("/", "/lists", "/link")),
        ("admin", ("/admin/find", "/admin/mail", "/admin/lists", "/admin/log")),
    ):
        visitor = as_role(role)
        for path, value in product(paths, values):
            for name in ("to", "id", "since", "until") if path == "/admin/find" else ("q",):
                assert visitor.get(f"{path}?{name}={value}").status < 500, (path, name, value)
            query = "&".join(f"{name}={value}" for name in names)
            assert visitor.get(f"{path}?{query}").status < 500, (path, value)
        for value in values:
            assert visitor.get(f"{paths[1].replace('/lists', '/mail')}/{value}").status == 404
