"""Real Chromium against the daemon and Postfix, under a sub-path. The tests share all three."""

import email
import email.policy
import re
import signal
import time
from io import BytesIO
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness import samples
from harness.chromium import chromium
from harness.postfix import Postfix
from harness.processes import LOOPBACK, wait_until
from harness.rig import copy_of_site, rigged, status_of
from harness.web import WebPage
from spamd.config import load_config
from spamd.metrics.decision_log import find_decision
from spamd.model.folder import ModelFolder
from spamd.quarantine.digest import frequency_of
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.links import make_link
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Holder
from spamd.store import events
from spamd.store.database import writing
from spamd.store.events import Authority, LabelEvent

ALICE, BOB, CAROL, SALES = (f"{name}@example.org" for name in ("alice", "bob", "carol", "sales"))
PHONE = {"width": 360, "height": 740}
FOCUSED = """() => {
    const node = document.querySelector(":focus");
    return node ? [node.ariaLabel || node.innerText, getComputedStyle(node).outlineStyle] : ["", ""];
}"""
SLOW = 60_000
expect.set_options(timeout=SLOW)


@pytest.fixture(scope="module")
def world(trained_state, as_root):
    settings = {"virtual_alias_maps": f"inline:{{{SALES}={ALICE}}}"}
    with (
        copy_of_site(
            trained_state,
            profiles={"average": {"quarantine": 9}},
            quarantine={"digest": False, "min_free_megabytes": 0},
        ) as site,
        pytest.MonkeyPatch.context() as patch,
        chromium(loopback=True) as browser,
    ):
        base = f"http://{LOOPBACK}:{site.web_port}/spam"
        mta = Postfix(site.folder, [site.socket], release_port=site.release_port, settings=settings)
        mta.backdate_config()
        site.configure(web={"url": base}, policy={"mta_config": mta.config_dir / "main.cf"})
        for name in ("PATH", "LD_LIBRARY_PATH"):
            patch.setenv(name, mta.env[name])
        with rigged(site, lambda *_, **__: mta) as rig, WebPage(site) as web:
            config = load_config(site.config_path)
            yield SimpleNamespace(
                rig=rig, mta=mta, site=site, web=web, browser=browser, base=base, config=config
            )


@pytest.fixture
def page(world):
    """On a phone. Nothing may be asked of another site, break the policy, or carry a Referer."""
    context, requests, complaints = world.browser.new_context(viewport=PHONE), [], []
    context.set_default_timeout(SLOW)
    page = context.new_page()
    page.on("request", lambda request: requests.append((request.url, request.headers.get("referer"))))
    page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
    with world.rig.borrowed():
        yield page
    context.close()
    assert [each for each in requests if not each[0].startswith(world.base) or each[1]] == complaints == []


def spam(subject, sender, seed):
    raw = samples.spam(1, seed)[0]
    raw = re.sub(rb"(?m)^Subject: (.*)", rb"Subject: \1 " + subject.encode(), raw, count=1)
    return re.sub(rb"(?m)^From: .*", f"From: {sender}".encode(), raw, count=1)


def send_held(world, raw, *recipients):
    world.mta.send(raw, recipients=recipients)
    assert world.mta.delivered() == []
    (entry,) = Index(world.config).entries(Selection(), "newest", limit=1)
    return wait_until(lambda: find_decision(world.config, entry.id), "its decision").id


def follow_link_in_mail(world, page, recipient):
    (raw,) = wait_until(lambda: world.mta.delivered(recipient), "our mail", 120)
    world.mta.clear()
    page.goto("about:blank")  # Our page's policy would forbid the mail's styles.
    page.set_content(
        email.message_from_bytes(raw, policy=email.policy.default).get_body("html").get_content()
    )
    page.get_by_role("link", name="Open your held mail").click()
    page.wait_for_url(f"{world.base}/")


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def tab_to(page, name):
    for _ in range(40):
        page.keyboard.press("Tab")
        label, outline = page.evaluate(FOCUSED)
        if name in label:
            assert outline == "solid"
            return
    raise AssertionError(f"the keyboard does not reach {name}")


def test_from_the_digest_to_the_inbox(world, page):
    send_held(world, spam("Quokka", "Shop <shop@example.com>", 1), SALES, BOB)
    send_held(world, spam("Wombat", "pest@pest.example", 2), ALICE)
    world.site.ctl("quarantine", "digest")
    follow_link_in_mail(world, page, ALICE)
    expect(page.locator("a.subject")).to_have_count(2)

    page.get_by_role("link", name="Quokka").click()
    expect(page.locator("main")).to_contain_text(re.compile("Why it was held.*spam.*shop@example.com", re.S))
    assert BOB not in page.content()
    press(page, "Deliver it and always allow the sender")
    expect(page.get_by_role("status")).to_contain_text(
        re.compile("to your inbox.*will reach the inbox", re.S)
    )
    (released,) = world.mta.delivered()
    assert (b"Quokka" in released, b"X-Spam-Flag" in released, world.mta.delivered(BOB)) == (True, False, [])
    world.mta.clear()

    page.get_by_role("link", name="Wombat").click()
    press(page, "Block the sender")
    expect(page.locator("main")).to_contain_text("Nothing is held")
    press(page, "Undo")
    expect(page.locator("a.subject")).to_contain_text("Wombat")
    page.get_by_role("link", name="Senders").click()
    expect(page.locator(".rows li")).to_contain_text(["shop@example.com", "Nobody yet"])

    time.sleep(1)  # The daemon keeps what the lists say for this long.
    assert "ALLOW_LIST" in status_of(world.rig.deliver(spam("Again", "shop@example.com", 3)))["tests"]
    assert "key=" not in world.web.log() + world.rig.daemon.log() + world.mta.log()


def test_a_link_is_asked_for_and_all_is_done_by_keyboard(world, page):
    for seed, name in enumerate(("Numbat", "Bilby"), 4):
        send_held(world, spam(name, "news@example.com", seed), CAROL)
    page.goto(world.base)
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type(CAROL)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    follow_link_in_mail(world, page, CAROL)

    for _ in range(2):
        tab_to(page, "Select:")
        page.keyboard.press("Space")
        page.keyboard.press("Enter")  # It must not send the form.
    tab_to(page, "Mark as spam")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("Marked 2 messages as spam")
    tab_to(page, "Undo")
    page.keyboard.press("Enter")
    expect(page.locator("a.subject")).to_have_count(2)
    tab_to(page, "Deliver:")
    page.keyboard.press("Enter")
    expect(page.locator("a.subject")).to_have_count(1)
    assert len(world.mta.delivered(CAROL)) == 1

    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Cautious").check()
    press(page, "Save")
    expect(page.get_by_label("Cautious")).to_be_checked()
    press(page, "Sign out")
    expect(page.get_by_label("Your mail address")).to_be_visible()


def test_search_paging_a_safe_preview_and_clear_failures(world, page):
    user = "erin@example.org"
    body = (
        f'<a href="{world.base}/a">Claim</a><img src="{world.base}/b"><script src="{world.base}/c"></script>'
    )
    for number in range(26):
        raw = samples.message(f"Offer {number}", body, headers={"Content-Type": "text/html"})
        record = Record(f"{number:016x}", time.time(), "quarantine", "", (user,), log_odds=7.0 + number)
        Holder(world.config).hold(record, BytesIO(raw))
    with writing(world.config) as db:
        expired = make_link(world.config, db, "user", user, time.time() - 8 * 86400)
    page.goto(expired)
    expect(page.get_by_role("alert")).to_have_text("That link has expired.")

    page.goto(world.web.link(user))
    page.get_by_role("link", name="Next").click()
    expect(page.locator("a.subject")).to_have_text("Offer 25")
    page.get_by_label("Sender or subject").fill("offer 17")
    press(page, "Search")
    page.get_by_role("link", name="Offer 17").click()
    expect(page.locator(".mail-text")).to_have_text("Claim")
    expect(page.locator(".mail-text *")).to_have_count(0)
    with writing(world.config) as db, db.transaction():
        press(page, "It is spam")
    expect(page.get_by_role("alert")).to_contain_text("The database is busy")
    page.goto(world.base)
    expect(page.locator("main")).to_contain_text("26 messages")

    world.site.configure(quarantine={"digest": True})
    world.web.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "config reloaded" in world.web.log(), "the reload")
    page.get_by_role("link", name="Settings").click()
    page.get_by_label("Every week").check()
    press(page, "Save")
    assert frequency_of(world.config, user) == "weekly"


def test_the_admin_releases_what_a_user_cannot_even_after_the_mail_server_was_down(world, page):
    held = send_held(world, spam("Payroll", "The Boss <boss@example.org>", 6), BOB)
    page.goto(world.web.link(BOB))
    page.get_by_role("link", name="Select all shown").click()
    press(page, "Deliver")
    expect(page.get_by_role("alert")).to_contain_text("Only your mail administrator")

    page.goto(world.web.link("--helpdesk", "--name", "pat"))
    page.get_by_role("link", name="Find").click()
    page.get_by_label("To", exact=True).fill(BOB)
    press(page, "Find")
    page.get_by_role("link", name="boss@example.org").click()
    expect(page.locator("main")).to_contain_text("The helpdesk is not shown the text")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)
    assert "Payroll" not in page.content()

    page.goto(world.web.link("--admin"))
    expect(page.locator("main")).to_contain_text(re.compile("The filter is (working|running)"))
    page.get_by_role("link", name="Quarantine").click()
    page.get_by_role("link", name="Payroll").click()
    world.mta.stop()
    try:
        press(page, "Deliver it")
    finally:
        world.mta.start()
    expect(page.get_by_role("alert")).to_contain_text("The mail server is not answering")
    page.goto(f"{world.base}/admin/mail/{held}")
    press(page, "Deliver it")
    assert b"Payroll" in world.mta.delivered(BOB)[0]
    page.get_by_role("link", name="Log", exact=True).click()
    expect(page.locator("tbody tr").first).to_contain_text(f"Released {held}")


def test_the_admin_looks_after_lists_labels_and_models(world, page):
    models = ModelFolder(world.site.state_dir)
    earlier = models.active()
    models.activate(models.publish(models.load_active()))
    with writing(world.config) as db:
        for name, user in ((b"1", ALICE), (b"2", BOB)):
            event = LabelEvent(
                name, "spam", Authority.STATED, user, "imap", 1, 1, run=1, state="pending review"
            )
            events.add_event(db, event, "")
    page.goto(world.web.link("--admin"))
    page.get_by_role("link", name="Labels", exact=True).click()
    press(page, f"Accept the labels of {ALICE}")
    expect(page.get_by_role("status")).to_contain_text("Accepted 1 label")
    page.get_by_role("link", name="Lists").click()
    page.get_by_label("Add an address").fill("*.top")
    press(page, "Block")
    assert "*.top" in world.site.ctl("block", "list").stdout
    page.get_by_role("link", name="Models").click()
    press(page, "Roll back to this")
    assert models.active() == earlier


def test_every_page_is_accessible_at_360_px_in_light_and_dark(world, page):
    held = send_held(world, spam("W" * 120, f"{'long' * 15}@example.com", 7), "dave@example.org", SALES)
    axe = Axe()

    def check(*paths):
        for path in paths:
            if path:
                page.goto(world.base + path)
            page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
            page.evaluate(axe.axe_script)
            backgrounds = set()
            for scheme, rules in (("light", {}), ("dark", {"runOnly": ["color-contrast"]})):
                page.emulate_media(color_scheme=scheme)
                backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
                options = {"resultTypes": ["violations"], "preload": False, **rules}
                found = page.evaluate("options => axe.run(options).then(all => all.violations)", options)
                assert found == [], f"{path}, {scheme}"
            assert (page.evaluate("document.documentElement.scrollWidth"), len(backgrounds)) == (360, 2), path

    check("/sent", "/link?key=old", "/admin/")
    page.goto(world.web.link("dave@example.org"))
    check("/?all=1", f"/mail/{held}")
    press(page, "Block the sender")
    check("", "/lists", "/settings", "/mail/0")
    page.goto(world.web.link("--admin"))
    check(
        *(
            f"/admin/{path}"
            for path in ("", "find", "mail", f"mail/{held}", "lists", "labels", "models", "log")
        )
    )
