"""What counts as a copy; and finding, reporting and forgetting a campaign on both databases."""

import json
import time
from contextlib import closing

import pytest
from msgspec.structs import replace

from harness import samples
from spamd.admin.state.personal_data import Person, erase, export
from spamd.cluster.sharing import Sharing
from spamd.config.fields import DAY
from spamd.metrics import campaigns
from spamd.metrics.campaigns import is_copy, reported_campaigns
from spamd.metrics.fingerprint import Fingerprint
from spamd.sender.evidence import Evidence
from spamd.store import recalls
from spamd.store.copy import refresh_copy
from spamd.store.database import database_path, reading, writing
from spamd.store.decisions import decision_by_id, prune_decisions
from spamd.store.recalls import CopyRow
from tests.learning.learner import newsletter
from tests.metrics.campaigns import ORIGINAL, decided, log, phish

OTHER_LINK = "https://other.example/"
RETOLD = phish(2) + b"Ask Kim in room B or C, who has the key to the van and knows our round, or call me."


@pytest.mark.parametrize(
    ("raw", "known", "expected"),
    [
        (phish(2), {}, True),
        (phish(2), {"proven": True}, True),
        (phish(2), {"signals": ["PRIOR_CORR"]}, True),
        (phish(2, OTHER_LINK), {}, True),
        (phish(2, OTHER_LINK), {"proven": True}, False),
        (phish(2, OTHER_LINK), {"signals": ["PRIOR_CORR"]}, False),
        (phish(2, link=""), {}, False),
        (phish(2, sender="desk@mail.host1.example"), {"proven": True}, False),
        (phish(2, **{"In-Reply-To": "<1@parcel-fee.example>"}), {}, False),
        (phish(2).replace(b"Subject: ", b"Subject: Fwd: "), {}, False),
        (phish(2).replace(b"Subject: ", b"Subject: [EXTERN] WG: "), {}, False),
        (phish(2).replace(b"Subject: ", b"Subject: Urgent: "), {}, True),
        (phish(2).replace(b"Hello", b"Do not click:\n> Hello"), {}, False),
        (phish(2).replace(b"/plain", b"/html").replace(b"Hello", b"Beware<blockquote>Hello"), {}, False),
        (RETOLD, {}, True),
        (RETOLD, {"signals": ["PRIOR_CORR"]}, False),
        (b"List-Id: <talk.example>\n" + RETOLD, {}, False),
        (ORIGINAL, {}, False),
        (newsletter(1), {}, False),
    ],
    ids=range(19),
)
def test_what_is_a_copy(raw, known, expected):
    assert is_copy(decided("a", phish(1)), decided("b", raw, **known)) is expected


def test_a_campaign_that_poses_as_forwards_is_found():
    first, second = (phish(number).replace(b"Subject: ", b"Subject: FW: ") for number in (1, 2))
    assert is_copy(decided("a", first), decided("b", second))


def test_a_phish_that_quotes_a_stolen_thread_spares_the_threads_replies():
    quoted = b"\n> When will it come?\n"
    reply = phish(2, **{"In-Reply-To": "<1@post.example>"}) + quoted
    spam = decided("a", phish(1) + quoted)
    assert [is_copy(spam, decided("b", raw)) for raw in (phish(2) + quoted, reply)] == [True, False]


def test_very_short_messages_are_copies_only_if_they_are_the_same():
    first, same, other = (decided(name, samples.message("Scan", text)) for name, text in ("a1", "b1", "c2"))
    assert (is_copy(first, same), is_copy(first, other)) == (True, False)


def test_the_admins_label_catches_proven_copies_and_spares_the_proven_original(learner):
    learner.learn("spam", phish(1))
    proven = Evidence(from_authenticated=True)
    reasons = [learner.decide(raw, evidence=proven).reasons for raw in (phish(2), ORIGINAL)]
    assert ["CORRECTED_SPAM" in each for each in reasons] == [True, False]


@pytest.fixture(params=["sqlite", "postgresql"])
def logged(request, site, learner):
    if request.param == "postgresql":
        site.configure(database=request.getfixturevalue("postgres").empty_database())

    def written(*decisions):
        log(learner.config, *decisions)
        Sharing().flush(learner.config)
        with writing(learner.config) as db:
            refresh_copy(learner.config, db)

    written(
        decided("a1", phish(1), ("ann@example.org",), "203.0.113.9", ago=3 * DAY),
        decided("a2", phish(2), ("bob@example.org",), "203.0.114.1", ago=9),
        decided(
            "a3", phish(3, "https://bit.ly/"), ("ann@example.org", "cy@example.org"), "2001:db8:1::5", ago=8
        ),
        decided("b1", ORIGINAL, client="2001:db8:1::6", ago=7),
        decided("b2", newsletter(1), client="::ffff:203.0.113.200", ago=6),
    )
    return written


def found(learner, *arguments):
    lines = learner.ctl("find", "--json", *arguments).splitlines()
    return " ".join(json.loads(line)["id"] for line in lines if line.startswith("{"))


def test_a_campaign_is_found_by_its_text_its_links_and_its_clients(learner, logged):
    searches = {
        "--like id=A1": "a3 a2 a1",
        "--like a3 --limit 2": "a3 a2",
        "--like a1 --to ann@example.org --since yesterday": "a3",
        "--like a1 --client 203.0.0.0/16": "a2 a1",
        "--link parcel-fee.example": "a2 a1",
        "--link hxxps://Pay.parcel-fee[.]example/x --to bob@example.org": "a2",
        "--link bit.ly": "a3",
        "--link example.net": "",
        "--client 203.0.113.9": "a1",
        "--client 203.0.113.77/24": "b2 a1",
        "--client 0.0.0.0/0": "b2 a2 a1",
        "--client 2001:db8::/32": "b1 a3",
        "--client 2001:DB8:1:0::5": "a3",
    }
    assert {asked: found(learner, *asked.split()) for asked in searches} == searches


def test_boilerplate_is_hardly_read_and_many_originals_hide_no_copy(learner, logged, monkeypatch):
    copy, other = decided("", phish(2)).particulars.fingerprint, decided("", newsletter(1))
    boilerplate = replace(other.particulars, fingerprint=Fingerprint(copy.sketch[:8]))
    logged(*(replace(other, id=f"c{number}", particulars=boilerplate) for number in range(300)))
    logged(*(decided(f"d{number}", phish(2, link=""), ago=1) for number in range(100)))
    read = []
    monkeypatch.setattr(campaigns, "decision_by_id", lambda *both: read.append(1) or decision_by_id(*both))
    assert found(learner, "--like", "a1") == "a3 a2 a1"
    assert 100 < len(read) < 150


def test_three_users_reports_make_a_campaign_until_one_is_withdrawn_or_a_day_has_passed(learner, logged):
    def reported(later=0):
        return reported_campaigns(learner.config, time.time() + later)

    for user, raw in (("ann", phish(1)), ("ann", phish(2)), ("bob", phish(2)), ("dan", newsletter(1))):
        learner.learn("spam", raw, "--user", f"{user}@example.org")
    assert reported() == []
    learner.learn("spam", phish(3, "https://bit.ly/"), "--user", "cy@example.org")
    assert (reported(), reported(DAY + 1)) == ([("a1", 3)], [])
    learner.learn("ham", phish(2), "--user", "bob@example.org")
    assert reported() == []


def test_hashes_and_recalls_go_with_an_erased_user_and_with_time(learner, logged):
    config, now = learner.config, time.time()
    rows = [CopyRow("a1", "a3", f"{user}@example.org", "INBOX", 1, "moved", now) for user in ("ann", "cy")]
    with writing(config) as db:
        recalls.note_copies(db, rows)
    with closing(Person(config, "ann@example.org")) as ann:
        assert next(part for name, part in export(config, ann) if name == "recalled") == [rows[0]._asdict()]
        erase(config, ann)
    assert (found(learner, "--like", "a2"), found(learner, "--link", "post.example")) == ("a3 a2", "")
    with writing(config) as db:
        assert (recalls.noted_copies(db, "a1", "moved"), recalls.campaign_that_took(db, "a3")) == (
            rows[1:],
            "a1",
        )
        assert db.execute("SELECT count(*) FROM decision_keys WHERE id = 'a1'").fetchone() == (0,)
        prune_decisions(db, now + 40 * DAY)
    with reading(config) as db:
        left = [
            db.execute(f"SELECT * FROM {name}").fetchall() for name in ("decision_keys", "recalled_copies")
        ]
    assert left == [[], []]


def test_a_backup_keeps_the_hashes_and_no_text(learner, logged):
    archive = learner.folder / "backup.tar.gz"
    learner.ctl("backup", archive)
    with writing(learner.config) as db:
        prune_decisions(db, time.time() + 40 * DAY)
    assert found(learner, "--link", "bit.ly") == ""
    learner.ctl("restore", archive)
    assert (found(learner, "--like", "a1"), found(learner, "--link", "bit.ly")) == ("a3 a2 a1", "a3")
    if not learner.config.database:
        stored = database_path(learner.site.state_dir).read_bytes()
        assert not [word for word in (b"driver", b"patience", b"bit.ly") if word in stored]
