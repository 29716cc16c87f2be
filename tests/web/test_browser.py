"""Real Chromium against the daemon and Postfix, under a sub-path. The tests share all three."""

import email
import email.policy
import re
import secrets
import signal
import time
from contextlib import closing, contextmanager
from io import BytesIO
from types import SimpleNamespace

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness import samples
from harness.chromium import chromium
from harness.postfix import Postfix
from harness.postgres import Line
from harness.processes import LOOPBACK, free_port, wait_until
from harness.rig import copy_of_site, rigged, status_of
from harness.site import Site
from harness.web import Balancer, WebPage
from spamd.admin.setup.web_server import web_server_lines
from spamd.config import load_config
from spamd.metrics.decision_log import find_decision
from spamd.model.folder import ModelFolder
from spamd.policy.preferences import list_entries
from spamd.quarantine.digest import frequency_of
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.links import make_link
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Holder
from spamd.store import events
from spamd.store.database import writing
from spamd.store.events import Authority, LabelEvent

ALICE, BOB, CAROL, SALES = (f"{name}@example.org" for name in ("alice", "bob", "carol", "sales"))
GONE = "gone@example.org"  # The mail server refuses it.
PHONE = {"width": 360, "height": 740}
FOCUSED = """() => {
    const node = document.querySelector(":focus");
    return node ? [node.ariaLabel || node.innerText, getComputedStyle(node).outlineStyle] : ["", ""];
}"""
IS_UNDER_POINTER = """node => {
    const box = node.getBoundingClientRect();
    return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === node;
}"""
SLOW = 60_000
expect.set_options(timeout=SLOW)


@pytest.fixture(scope="module")
def world(trained_state, as_root):
    settings = {
        "virtual_alias_maps": f"inline:{{{SALES}={ALICE}}}",
        "smtpd_recipient_restrictions": f"check_recipient_access inline:{{{GONE}=REJECT}}",
    }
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


@contextmanager
def phone(world, base):
    """Nothing may be asked of another site, break the policy, or carry a Referer."""
    context = world.browser.new_context(viewport=PHONE, ignore_https_errors=True)
    context.set_default_timeout(SLOW)
    page, requests, complaints = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request))
    page.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
    with closing(context), world.rig.borrowed():
        yield page
    assert [each.url for each in requests if not each.url.startswith(base)] == complaints == []
    # After a refresh, Playwright reports a Referer on the redirect, though none is sent.
    assert [each.url for each in requests if each.headers.get("referer") and not each.redirected_from] == []


@pytest.fixture
def page(world):
    with phone(world, world.base) as page:
        yield page


def hold(config, subject, log_odds, *recipients, body="Hello.", headers=None):
    record = Record(secrets.token_hex(8), time.time(), "quarantine", "", recipients, log_odds=log_odds)
    Holder(config).hold(record, BytesIO(samples.message(subject, body, headers=headers)))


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
        hold(
            world.config,
            f"Offer {number}",
            7 + number,
            user,
            body=body,
            headers={"Content-Type": "text/html"},
        )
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


def test_after_back_ticks_stay_with_their_messages(world, page):
    user = "frank@example.org"
    for number, subject in enumerate(("Wanted", "Spam")):
        hold(world.config, subject, 8 + number, user)
    page.goto(world.web.link(user))
    page.get_by_label("Select: Wanted").check()
    page.get_by_role("link", name="Spam", exact=True).last.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Spam")
    hold(world.config, "Newer", 7, user)
    page.go_back()
    expect(page.locator("a.subject")).to_have_text(["Newer", "Wanted", "Spam"])
    expect(page.locator("li:has(:checked) a.subject")).to_have_text(["Wanted"])


def test_a_double_click_acts_on_one_message_once(world, page):
    user = "grace@example.org"
    for number in range(4):
        hold(world.config, f"Offer {number}", 8 + number, user)
    page.goto(world.web.link(user))
    # The form is sent again before its answer is shown.
    with page.expect_request(lambda request: request.method == "POST") as first:
        press(page, "Spam: Offer 0")
    page.request.post(first.value.url, form=first.value.post_data_json, max_redirects=0)
    page.reload()
    expect(page.get_by_role("status")).to_contain_text(re.compile("Marked 1 message as spam.*Undo", re.S))

    # The second click comes on the next page, whose first moment is made to last.
    page.context.new_cdp_session(page).send("Animation.setPlaybackRate", {"playbackRate": 0})
    page.evaluate("document.querySelector('[form=deliver]').click()")
    expect(page.get_by_role("status")).to_contain_text("Offer 1")
    button = page.get_by_role("button", name="Deliver: Offer 2")
    button.scroll_into_view_if_needed()
    assert not button.evaluate(IS_UNDER_POINTER)
    page.evaluate("document.getAnimations().forEach(each => each.finish())")
    assert button.evaluate(IS_UNDER_POINTER)
    assert len(world.mta.delivered()) == 1


def test_enter_chooses_no_list_and_a_typed_user_counts(world, page):
    page.goto(world.web.link("--admin"))
    page.get_by_role("link", name="Lists").click()
    page.get_by_label("For a user or domain").fill(CAROL)
    page.get_by_label("Add an address").fill("www.brand.example")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("Nothing was changed yet")
    assert list_entries(world.config, CAROL) == []
    page.get_by_label("For a user or domain").fill(BOB)
    press(page, "Block")
    press(page, "Block *.brand.example")
    expect(page.get_by_role("status")).to_contain_text(f"*.brand.example to the block list of {BOB}")
    listed = {each[:3] for each in list_entries(world.config, None) if "brand" in each.entry}
    assert listed == {(BOB, "@www.brand.example", "block"), (BOB, "*.brand.example", "block")}


def test_a_refusal_by_the_mail_server_leaves_the_message_in_the_list(world, page):
    hold(world.config, "Returned", 8, GONE)
    page.goto(world.web.link(GONE))
    press(page, "Deliver: Returned")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(f"refused 1 message for {GONE}.* 554 "))
    expect(page.locator("a.subject")).to_have_text(["Returned"])


def test_two_hosts_behind_https_while_the_mail_server_stalls_and_the_hosts_stop(world, postgres, scratch):
    line, port = Line(world.mta), free_port()
    base = f"https://{LOOPBACK}:{port}/spam"
    settings = {
        "database": postgres.empty_database(),
        "web": {"url": base},
        "quarantine": {"min_free_megabytes": 0, "smtp": f"{LOOPBACK}:{line.port}"},
    }
    sites = [Site(scratch / name, **settings) for name in ("one", "two")]
    first, second = configs = [load_config(site.config_path) for site in sites]
    for subject in ("Stalled", "Unwanted"):
        hold(second, subject, 8, ALICE)
    assert Index(second).count(Selection()) == 2  # This takes them into the shared database.
    lines = next(iter(web_server_lines(first).values()))
    proxy = Balancer(scratch / "proxy", port, lines, [each.web.listen for each in configs])
    with line, WebPage(sites[0]) as one, WebPage(sites[1]) as two, proxy, phone(world, base) as page:
        page.goto(two.link(ALICE))
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        with line.cut():
            press(page, "Deliver: Stalled")
            expect(page.get_by_role("heading")).to_have_text("Still working")
            waiting = page.url
        expect(page.get_by_role("status")).to_contain_text("Delivered 1 message to your inbox")
        assert len(world.mta.delivered(ALICE)) == 1

        press(page, "Spam: Unwanted")
        one.stop()
        press(page, "Undo")
        expect(page.locator("a.subject")).to_have_text(["Unwanted"])
        page.goto(waiting)
        expect(page.get_by_role("alert")).to_contain_text("cannot tell how that ended")
        two.stop()
        press(page, "Deliver: Unwanted")
        expect(page.locator("body")).to_contain_text("No mail is lost")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


def test_the_longer_words_of_other_languages_fit_a_phone(world, page):
    user = "heidi@example.org"
    hold(world.config, "Offer", 8, user)
    page.goto(world.web.link(user))
    for language in ("de", "fr", "es"):
        page.set_extra_http_headers({"Accept-Language": language})
        for path in ("/?all=1", "/lists", "/settings"):
            page.goto(world.base + path)
            shown = page.evaluate("[document.documentElement.lang, document.documentElement.scrollWidth]")
            assert shown == [language, PHONE["width"]], path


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
    check("", "/lists?entry=example.com")
    press(page, "Allow")
    check("", "/settings", "/mail/0")
    page.goto(world.web.link("--admin"))
    check(
        *(
            f"/admin/{path}"
            for path in ("", "find", "mail", f"mail/{held}", "lists", "labels", "models", "log")
        )
    )
