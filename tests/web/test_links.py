import email
import email.policy
import re
import signal
import socket
import subprocess
import threading
import time
from contextlib import closing
from http.client import HTTPConnection
from zlib import crc32

import pytest

from harness.mta import delivered_to
from harness.processes import LOOPBACK, wait_until
from harness.web import WebPage
from spamd.admin.machine import Machine
from spamd.admin.setup import web_server
from spamd.config import load_config
from spamd.errors import ConfigError
from spamd.quarantine import links
from spamd.quarantine.reinject import Handover, Reply
from spamd.store import web as web_store
from spamd.store.database import database_path, reading, writing
from spamd.store.directory import whole_directory
from spamd.web import link_mail

ALICE, BOB, TEAM, SALES = (f"{name}@example.org" for name in ("alice", "bob", "team", "sales"))
DAY = 86400


def is_open(visitor, path="/"):
    return "Sign out" in visitor.get(path).html


def test_the_command_prints_a_link_and_nothing_else(site, visit, hold, aliases):
    aliases({SALES: (ALICE,), TEAM: (ALICE, BOB)})
    own, alias, shared = (hold(recipients=(address,)) for address in (ALICE, SALES, TEAM))
    site.configure(web={"url": "HTTPS://Mail.example.org/spam/"})
    done = site.ctl("web", "link", "Alice+shop <Alice+shop@Example.org>")
    assert re.fullmatch(r"https://mail\.example\.org/spam/link\?key=[\w.-]+\n", done.stdout)
    site.configure(web={"url": None})
    assert set(visit(done.stdout.strip().replace("/spam", "")).first.values("id")) == {own, alias, shared}
    assert set(visit(site.ctl("web", "link", TEAM).stdout.strip()).first.values("id")) == {shared}
    log = visit(site.ctl("web", "link", "--helpdesk", "--name", "pat").stdout.strip()).get("/admin/log")
    assert "with the role helpdesk for pat" in log.text


@pytest.mark.parametrize(
    "arguments", [[], [ALICE, "--admin"], ["@example.org"], [""], [ALICE, "--name", "x"]]
)
def test_the_command_wants_one_holder(site, arguments):
    done = site.ctl("web", "link", *arguments, check=False)
    assert (done.returncode, done.stdout) == (64, "")


@pytest.mark.parametrize(
    "url", ["mail.example.org", "https://a.example/x?y", "https://a.example/a b", "https://a/../b"]
)
def test_an_address_that_would_not_work_is_refused(site, url):
    site.configure(web={"url": url})
    with pytest.raises(ConfigError, match="such as https://"):
        load_config(site.config_path)


def test_the_cookie_is_private_to_the_sub_path(site, app, link):
    site.configure(web={"url": "https://mail.example.org/spam"})
    for holder, home in (([ALICE], "/spam"), (["root", "admin"], "/spam/admin")):
        answer = app.test_client().get(link(*holder))
        assert answer.location == f"{home}/"
        assert answer.headers["Set-Cookie"].endswith(f"; Secure; HttpOnly; Path={home}; SameSite=Lax")


def test_links_expire_and_those_of_staff_soon(visit, link):
    assert is_open(visit(link(ALICE, age=6.9 * DAY)))
    late = visit(link(ALICE, age=7.1 * DAY))
    assert (late.first.status, "That link has expired" in late.first.text) == (403, True)
    assert "Mail me a link" in late.first.text
    for role in ("admin", "helpdesk"):
        assert is_open(visit(link("pat", role, age=14 * 60)), "/admin/log")
        assert "has expired" in visit(link("pat", role, age=16 * 60)).first.text


def test_a_visit_ends_and_cannot_renew_itself(alice, visit, hold, listed, monkeypatch):
    held, session = hold(), alice.client.get_cookie("spamd_user").value
    assert "not one of ours" in visit(f"/link?key={session}").first.text
    thief = visit()
    thief.client.set_cookie("spamd_staff", session, path="/admin")
    assert thief.get("/admin/log").status == 403
    later = time.time() + 8.1 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert "nothing was changed" in alice.post("/", do="spam", id=held).text
    assert listed() == [held]


def test_a_changed_link_opens_nothing(app, link):
    url, key = link(ALICE).split("?key=")
    changed = [key[:at] + ("b" if key[at] == "a" else "a") + key[at + 1 :] for at in range(len(key))]
    mixed = link(BOB).split("?key=")[1].partition(".")[0] + "." + key.partition(".")[2]
    client = app.test_client()
    assert {client.get(f"{url}?key={each}").status_code for each in (*changed, mixed, key[:-1], "")} == {403}


def test_revoking_ends_links_and_visits_of_those_named(site, visit, link, alice, admin, helpdesk):
    old, narrow, bob = link(ALICE), link(f"<{ALICE}>"), visit(link(BOB))

    def still_in():
        return [is_open(alice), is_open(bob), is_open(helpdesk, "/admin/log"), is_open(admin, "/admin/log")]

    site.ctl("web", "revoke", ALICE)
    assert still_in() == [False, True, True, True]
    assert all("withdrawn" in visit(each).first.text for each in (old, narrow))
    assert is_open(visit(link(ALICE)))
    site.ctl("web", "link", "--helpdesk", "--name", "desk")
    typo = site.ctl("web", "revoke", "--helpdesk", "--name", "dsek", check=False)
    assert (typo.returncode, typo.stdout, "no link for dsek" in typo.stderr) == (67, "", True)
    site.ctl("web", "revoke", "--helpdesk", "--name", "desk")
    assert still_in() == [False, True, False, True]
    site.ctl("web", "revoke", "--all")
    assert still_in() == [False] * 4


def test_signing_out_ends_the_session_and_if_asked_all_links(visit, link):
    url = link(ALICE)
    phone, laptop = visit(url), visit(url)
    session = phone.client.get_cookie("spamd_user").value
    phone.post("/sign-out")
    phone.client.set_cookie("spamd_user", session)
    assert (is_open(phone), is_open(laptop)) == (False, True)
    visit(url).post("/sign-out", everywhere="1")
    assert (is_open(laptop), is_open(visit(url))) == (False, False)


def test_a_second_click_on_sign_out_is_told_what_holds(visit, link):
    phone, laptop = visit(link(ALICE)), visit(link(ALICE))
    session = phone.client.get_cookie("spamd_user").value
    phone.post("/sign-out")
    phone.client.set_cookie("spamd_user", session)
    assert "nothing was changed" in phone.post("/sign-out", everywhere="1").text
    assert all("on every device" in laptop.post("/sign-out", everywhere="1").text for _ in range(2))


AWAY, ANN, BOSS, CEO = "away@example.org", "ann@elsewhere.example", "boss@example.org", "ceo@example.org"
COPIED = {AWAY: (ANN,), SALES: (ANN,), BOB: (BOB,), BOSS: (BOB, "boss"), CEO: (BOB, "boss")}


def link_of_0_4(config, owner, readers=()):
    grant = ["user", owner, time.time(), int(time.time() + DAY), crc32(",".join(readers).encode()), ""]
    with writing(config) as db:
        return f"/link?key={links.signed(web_store.ensure_signing_key(db), 'link', grant)}"


@pytest.mark.parametrize("how", ["page", "command"])
@pytest.mark.parametrize(("address", "user"), [(AWAY, ANN), (CEO, "boss")])
def test_every_link_that_reached_a_person_ends(site, config, visit, link, aliases, how, address, user):
    aliases(COPIED)
    narrow = link_of_0_4(config, f"<{address}>", COPIED[address])
    theirs, colleagues = [link(user), narrow, link_of_0_4(config, user)], link(BOB)
    assert all(is_open(visit(each)) for each in theirs)
    if how == "page":
        page = visit(narrow if user == ANN else theirs[0]).post("/sign-out", everywhere="1")
        assert "signed out on every device" in page.text
    else:
        assert site.ctl("web", "revoke", address).stdout == f"Revoked the links of {user}.\n"
    assert all("withdrawn" in visit(each).first.text for each in theirs)
    assert is_open(visit(colleagues)) and is_open(visit(link(user)))


def test_a_person_whose_mail_is_copied_has_one_page_with_settings(site, visit, hold, aliases):
    aliases(COPIED)
    held = {hold(recipients=(to,)) for to in (BOSS, CEO)}
    hold(recipients=(BOB,))
    url = site.ctl("web", "link", CEO).stdout.strip()
    boss = visit(url)
    assert set(boss.first.values("id")) == held
    assert f"{BOSS}, {CEO}" in boss.get("/settings").text
    assert "Prize number 1" in visit(f"{url}&id={min(held)}").first.text
    # The colleague has the link too, but only for as long as the copies go on.
    aliases({BOSS: ("boss",), CEO: ("boss",)})
    assert not is_open(boss)


def test_a_link_ends_when_its_mailbox_is_given_to_a_colleague(alice, aliases):
    aliases({ALICE: (BOB,)})
    assert not is_open(alice)


def test_a_shared_address_that_changes_hands_ends_its_links(visit, link, aliases):
    aliases({TEAM: (ALICE, BOB)})
    team = visit(link(f"<{TEAM}>"))
    assert is_open(team)
    aliases({TEAM: (BOB,)})
    assert not is_open(team)


def test_erasing_a_user_ends_their_links_and_leaves_no_name(site, config, alice, admin, hold):
    alice.post("/", do="block", id=hold())
    admin.get("/admin/find", to=ALICE)
    listed = admin.post("/admin/lists", do="allow", entry=ALICE)
    assert '"blocked"' in site.ctl("user", "export", ALICE).stdout
    site.ctl("backup", site.folder / "backup.tar.gz")
    site.ctl("user", "erase", ALICE)
    assert b"alice" not in database_path(config.state_dir).read_bytes()
    site.ctl("restore", site.folder / "backup.tar.gz")
    assert not is_open(alice)
    assert b"alice" not in database_path(config.state_dir).read_bytes()
    assert admin.get("/admin/log").text.count("Searched for mail (erased)") == 1
    assert "nothing left to undo" in admin.undo(listed, "/admin/undo").text


def test_a_restore_revives_no_link_and_keeps_the_log(site, alice, admin):
    site.ctl("backup", site.folder / "backup.tar.gz")
    site.ctl("web", "revoke", ALICE)
    site.ctl("restore", site.folder / "backup.tar.gz")
    assert not is_open(alice)
    assert f"Revoked the links for {ALICE}" in admin.get("/admin/log").text


@pytest.fixture
def mailed(site, app, mta, monkeypatch):
    """Each link that has been mailed, with the mailbox that it reached."""
    table = f"inline:{{{SALES}={ALICE}, {{{TEAM}={ALICE},{BOB}}}, {AWAY}={ANN}, @all.example={BOB}}}"
    mta.run("postconf", "-e", f"virtual_alias_maps={table}", "virtual_alias_domains=all.example")
    mta.stop()
    mta.start()
    site.configure(policy={"mta_config": mta.config_dir / "main.cf"})
    for name in ("PATH", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, mta.env[name])

    def mailed(at_least=0):
        wait_until(lambda: len(mta.delivered()) >= at_least, "the links")
        app.extensions["link_mailer"].close()
        texts = [
            (delivered_to(raw), email.message_from_bytes(raw, policy=email.policy.default).get_body("plain"))
            for raw in mta.delivered()
        ]
        return sorted((to, re.search(r"http\S+", text.get_content())[0]) for to, text in texts)

    return mailed


def test_asking_answers_the_same_and_mails_only_our_own(visit, mailed, hold):
    own, shared, forwarded = (hold(recipients=(to,)) for to in (ALICE, TEAM, "away@example.org"))
    stranger = visit()
    outside = ("eve@example.net", "ann@elsewhere.example", "eve%example.net@example.org")
    answers = [stranger.post("/ask", address=to) for to in (SALES, TEAM, "away@example.org", *outside)]
    assert len({(each.status, each.html) for each in answers}) == 1
    assert "Look in your inbox" in answers[0].text
    opened = sorted((to, sorted(set(visit(url).first.values("id")))) for to, url in mailed())
    assert opened == [
        (ALICE, [own, shared]),
        (ALICE, [shared]),
        ("ann@elsewhere.example", [forwarded]),
        (BOB, [shared]),
    ]


def test_without_the_tables_held_mail_shows_who_is_ours(site, visit, mailed, hold):
    site.configure(policy={"mta_config": site.folder / "main.cf"})
    hold(recipients=("alice+shop@example.org", "eve@example.net"), outside=("eve@example.net",))
    for address in (ALICE, "eve@example.net", "nobody@example.net"):
        visit().post("/ask", address=address)
    assert [to for to, _ in mailed()] == [ALICE]


def test_asking_is_limited_for_each_reader_and_each_client(visit, mailed):
    stranger = visit()
    addresses = [ALICE, SALES, "alice+1@example.org", "alice+2@example.org", *["eve@example.net"] * 16, BOB]
    assert [stranger.post("/ask", address=to).status for to in addresses] == [200] * 20 + [429]
    stranger.client.environ_base["REMOTE_ADDR"] = "2001:db8::1"
    assert stranger.post("/ask", address=BOB).status == 200
    assert [to for to, _ in mailed()] == [ALICE] * 3 + [BOB]


def test_a_strangers_request_at_a_catch_all_changes_nothing(config, visit, mailed):
    visit().post("/ask", address="made-up@all.example")
    assert [to for to, _ in mailed()] == [BOB]
    with reading(config) as db:
        assert {address for address in whole_directory(db) if "all.example" in address} == {"@all.example"}


def test_revoked_links_leave_room_for_new_ones(visit, link, mta, mailed):
    for _ in range(3):
        visit().post("/ask", address=ALICE)
    wait_until(lambda: len(mta.delivered()) == 3, "three links")
    visit(link(ALICE)).post("/sign-out", everywhere="1")
    visit().post("/ask", address=ALICE)
    assert sorted(is_open(visit(url)) for _, url in mailed()) == [False, False, False, True]


def test_a_link_that_the_mta_puts_off_comes_later(visit, mailed, monkeypatch):
    replies, send = [Handover({ALICE: Reply(421, "busy")})] * 2, link_mail.send
    monkeypatch.setattr(link_mail, "send", lambda *mail: replies.pop() if replies else send(*mail))
    monkeypatch.setattr(link_mail, "_RETRY_SECONDS", [0, 0])
    assert "we keep trying" in visit().post("/ask", address=ALICE).text
    assert [to for to, _ in mailed(at_least=1)] == [ALICE]


def test_clients_are_told_apart_behind_a_web_server(site, mta):
    def ask(client):
        headers = {"Cookie": "spamd_form=a", "X-Forwarded-For": client}
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        with closing(HTTPConnection(LOOPBACK, site.web_port, timeout=60)) as connection:
            connection.request("POST", "/ask", "token=a&address=eve@example.net", headers)
            return connection.getresponse().status

    with WebPage(site):
        assert {ask(f"198.51.100.{claimed}, ::ffff:192.0.2.1") for claimed in range(20)} == {303}
        assert [ask(client) for client in ("192.0.2.1", "::ffff:192.0.2.2")] == [429, 303]


def test_a_limit_is_lifted_after_an_hour(monkeypatch):
    limit = link_mail.HourlyLimit(1)
    limit.count("a")
    assert limit.reached_since("a") and not limit.reached_since("b")
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert not limit.reached_since("a")


def test_asking_while_the_mail_server_is_down_says_so(visit):
    page = visit().post("/ask", address=ALICE)
    assert (page.status, "mail server is not answering" in page.text) == (503, True)


def test_asking_while_the_mail_server_turns_everyone_away_says_so(site, visit, monkeypatch):
    monkeypatch.setattr(link_mail, "_GREETING_SECONDS", 60)

    def greet():
        with server.accept()[0] as client:
            client.sendall(b"421 too busy\r\n")

    with socket.create_server((LOOPBACK, site.release_port)) as server:
        threading.Thread(target=greet, daemon=True).start()
        assert "no link was sent" in visit().post("/ask", address=ALICE).text


def test_the_process_reloads_stops_and_explains_a_taken_port(site):
    site.configure(web={"url": "https://mail.example.org"})

    def finding():
        (only,) = web_server.findings(load_config(site.config_path), Machine())
        return only

    assert "does not answer" in finding().text
    with socket.create_server((LOOPBACK, site.web_port)):
        done = subprocess.run(WebPage(site).argv, capture_output=True, text=True)
    assert (done.returncode, "cannot listen on" in done.stderr) == (69, True)
    with WebPage(site) as web:
        site.configure(web={"url": "https://mail.example.org/spam"})
        assert finding().fix == "Restart spamd-web."
        web.process.send_signal(signal.SIGHUP)
        wait_until(lambda: "config reloaded" in web.log(), "the reload")
        assert finding().level == "ok"
        web.process.terminate()
        assert web.process.wait(30) == 0
