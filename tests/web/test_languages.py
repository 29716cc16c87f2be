import email
import email.policy
import time
from pathlib import Path

import pytest
from babel.messages.frontend import CommandLineInterface
from babel.messages.pofile import read_po

from spamd import translation
from spamd.admin.health.installation import check_translations
from spamd.admin.health.subject import Subject
from spamd.config import load_config
from spamd.quarantine import digest
from spamd.store import digests
from spamd.store.database import writing

ROOT = Path(__file__).parents[2]
ALICE, BOB = "alice@example.org", "bob@example.org"
DUTCH = """msgid ""
msgstr "Content-Type: text/plain; charset=utf-8\\n"

msgid "Your held mail"
msgstr "Uw \\"vastgehouden\\" <post> één"

msgid "Deliver: %(subject)s"
msgstr "Bezorg: %(onderwerp)s"
"""


def catalogue(path):
    with path.open("rb") as file:
        return {message.id: message for message in read_po(file) if message.id}


def browsing_in(visitor, wishes):
    visitor.client.environ_base["HTTP_ACCEPT_LANGUAGE"] = wishes
    return visitor


def test_the_template_has_every_text(tmp_path):
    options = ["--mapping-file", str(ROOT / "pyproject.toml"), "--output-file", str(tmp_path / "now.pot")]
    CommandLineInterface().run(["pybabel", "--quiet", "extract", *options, str(ROOT / "spamd")])
    shipped = catalogue(translation.SHIPPED / "spamd.pot")
    assert shipped.keys() == catalogue(tmp_path / "now.pot").keys(), "run `make docs`"


@pytest.mark.parametrize("code", ["de", "fr", "es"])
def test_each_catalogue_is_whole_and_keeps_every_placeholder(code):
    texts = catalogue(translation.SHIPPED / f"{code}.po")
    assert texts.keys() == catalogue(translation.SHIPPED / "spamd.pot").keys()
    for each in texts.values():
        pairs = zip(each.id, each.string, strict=True) if each.pluralizable else [(each.id, each.string)]
        for original, translated in pairs:
            assert translated
            assert translation.placeholders(translated) == translation.placeholders(original), original


def test_the_page_follows_the_browser_and_the_staffs_stays_english(hold, alice, admin, visit):
    message_id = hold()
    for wishes, title in {
        "de-CH,en;q=0.5": "Ihre zurückgehaltenen Mails",
        "nl,es;q=0.3,fr;q=0.8": "Votre courrier retenu",
        "es-419": "Su correo retenido",
        "de;q=0,nl,*": "Your held mail",
        "../../x, \xff": "Your held mail",
    }.items():
        assert browsing_in(alice, wishes).get("/").all("h1") == [title]
    page = browsing_in(alice, "de").get(f"/mail/{message_id}")
    assert "Diese Nachricht wurde zurückgehalten und nicht zugestellt." in page.text
    assert page.tree.css_first("html").attributes["lang"] == "de"
    assert "1 Nachricht wurde als Spam markiert." in alice.post("/", do="spam", id=message_id).text
    assert browsing_in(visit(), "fr").get("/").all("h1") == ["Il vous manque un message ?"]
    assert browsing_in(admin, "de").get("/admin/mail", box="confirmed").all(".list-head span") == [
        "1 message"
    ]


def test_a_users_choice_holds_for_their_page_and_digest_alone(site, config, hold, alice, mta):
    site.configure(web={"language": "es"})
    assert "Vos réglages sont enregistrés." in browsing_in(alice, "de").post("/settings", language="fr").text
    assert alice.post("/settings", language="../de").status == 400
    with writing(config) as db:
        digests.prune_digests(db, time.time())
    hold(recipients=(ALICE, BOB))
    list(digest.send_digests(load_config(site.config_path), time.time()))
    subjects = [
        email.message_from_bytes(mta.delivered(each)[0], policy=email.policy.default)["subject"]
        for each in (ALICE, BOB)
    ]
    assert subjects == ["1 message retenu comme spam probable", "1 mensaje retenido como probable spam"]
    assert "Ihre Einstellungen sind gespeichert." in alice.post("/settings", language="").text


@pytest.mark.parametrize("saved", [DUTCH, "\ufeff" + DUTCH.replace("\n", "\r\n"), DUTCH.split("\n\n", 1)[1]])
def test_a_site_adds_a_language_and_rewords_ours_and_doctor_names_each_fault(site, hold, alice, saved):
    (folder := site.config_path.with_name("translations")).mkdir()
    site.configure(web={"translations": str(folder), "language": "it"})
    (folder / "nl.po").write_bytes(saved.encode())
    (folder / "de.po").write_text('msgid "Settings"\nmsgstr "Optionen"\n')
    (folder / "fr.po").write_bytes('msgid "Settings"\nmsgstr "Préférences"\n'.encode("latin-1"))
    (folder / "dutch.po").write_text(DUTCH)
    hold()
    page = browsing_in(alice, "nl-BE").get("/")
    assert page.all("h1") == ['Uw "vastgehouden" <post> één']
    assert 'aria-label="Deliver: Offer 1"' in page.html
    assert "Nederlands" in alice.get("/settings").text
    assert browsing_in(alice, "de").get("/").all("header nav a") == ["Mails", "Absender", "Optionen"]
    assert browsing_in(alice, "fr").get("/").all("header nav a")[-1] == "Réglages"
    findings = [each.text for each in check_translations(Subject(load_config(site.config_path), time.time()))]
    for name, finding in zip(("web.language: it", "dutch.po", "fr.po", "nl.po, line"), findings, strict=True):
        assert name in finding
