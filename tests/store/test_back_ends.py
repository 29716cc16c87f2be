"""Each module of the store, on SQLite and on PostgreSQL."""

import math
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest

from harness import CHECKOUT
from spamd.config import Config, load_config
from spamd.errors import TemporaryError
from spamd.store import (
    decisions,
    digests,
    directory,
    events,
    fates,
    held,
    history,
    lists,
    messages,
    outages,
    runs,
    scans,
    web,
)
from spamd.store import postgres as client
from spamd.store.database import reading, writing
from spamd.store.decisions import DecisionRow, OutcomeCount
from spamd.store.erasure import purge_deleted
from spamd.store.events import Authority, LabelEvent, Reason
from spamd.store.fates import Fate
from spamd.store.held import MessageRow, NewMessage, RecipientRow, ReviewRow, Selection
from spamd.store.lists import ListEntry
from spamd.store.outages import Outage

DAY = 86400


@pytest.fixture(params=["sqlite", "postgresql"])
def config(request, tmp_path):
    url = request.getfixturevalue("postgres").empty_database() if request.param == "postgresql" else None
    return Config(state_dir=tmp_path, database=url)


@pytest.fixture
def db(config):
    with writing(config) as db:
        yield db


def label(db, identity, user, label="spam", location=""):
    message = messages.CachedMessage(1.5, history.Keys(-(2**63), 2, (3,), (4, 5)), b"\0features", None)
    messages.cache_message(db, identity, message, b"sketch", messages.ReaderVersion(1, 2**32 - 1))
    events.add_event(
        db, LabelEvent(identity, label, Authority.STATED, user, "learn", 1, 2, True, True), location
    )


def indexed(number, address, log_odds, subject="Offer"):
    fields = ("eve@example.net", "Eve", subject, None, "", "", f"Q{number}", 10)
    row = MessageRow(f"{number:02x}", "held", number, number, log_odds, *fields, subject.casefold())
    recipient = RecipientRow(address, 0, address, "digest", number, log_odds or 0)
    review = ReviewRow("held", {0: "held"}, frozenset(), frozenset(), None, False, False)
    return NewMessage(row, [recipient], ["eve@example.net"]), review


def test_a_transaction_is_all_or_nothing(config):
    with pytest.raises(ZeroDivisionError), writing(config) as db, db.transaction():
        lists.put_profile(db, "ann", "cautious", 1)
        raise ZeroDivisionError
    with reading(config) as db:
        assert lists.chosen_profile(db, ["ann"]) is None


def test_both_back_ends_have_the_same_columns_in_the_same_order(postgres, tmp_path):
    with (
        writing(tmp_path / "file") as file,
        writing(Config(state_dir=tmp_path, database=postgres.empty_database())) as shared,
    ):
        tables = file.execute(
            "SELECT name FROM sqlite_master WHERE type <> 'index' AND name <> 'sqlite_sequence'"
        )
        for (table,) in tables.fetchall():
            ours, theirs = (db.run(f"SELECT * FROM {table}").description for db in (file, shared))
            assert [each[0] for each in ours] == [each[0] for each in theirs], table


def test_only_the_store_and_the_cluster_ask_which_database_it_is():
    asking = re.compile(r"config(\(\))?\.database\b|db\.is_shared\b")
    found = {
        path.parent.name for path in (CHECKOUT / "spamd").rglob("*.py") if asking.search(path.read_text())
    }
    assert found == {"store", "cluster"}


def test_writers_take_turns_and_hold_up_no_reader(config):
    def in_thread(task):
        with ThreadPoolExecutor() as pool:
            return pool.submit(task).result()

    def write():
        with writing(config, 0) as other:
            lists.put_profile(other, "bob", "cautious", 1)

    def read():
        with reading(config, 0) as other:
            return lists.chosen_profile(other, ["ann"])

    with writing(config) as db, db.transaction():
        lists.put_profile(db, "ann", "cautious", 1)
        assert in_thread(read) is None
        with pytest.raises(TemporaryError, match="lock"):
            in_thread(write)
    assert in_thread(read) == "cautious"


def test_labels_runs_and_scans(db):
    label(db, b"\x01a", "ann", location="/home/ann/\udcff")
    label(db, b"\xffb", "bob", "ham")
    run = runs.start_run(db, 5)
    events.take_in(db, run.number)
    first, second = events.all_events(db)
    changed = first._replace(reason=Reason.PERSONAL), second._replace(state="pending review")
    events.update_events(db, zip((first, second), changed, strict=True))
    assert events.count_unshared(db) == [("ann", "unsupported", "spam", 1)]
    assert (events.count_pending(db), events.count_events_between(db, "ann", 0, math.inf)) == (1, 1)
    ((said, reason, keys, _, sketch),) = events.recent_corrections(db, ["ann", "x"])
    assert (said, reason, keys.sender, keys.links, sketch) == (
        "spam",
        "unsupported",
        -(2**63),
        (4, 5),
        b"sketch",
    )
    assert events.locations(db) == {b"\x01a": "/home/ann/\udcff"}
    assert messages.identities_like(db, b"\xff") == [b"\xffb"]
    assert dict(messages.cached_messages(db))[b"\x01a"].features == b"\0features"
    events.change_batches(db, events.list_batches(db)[:1], "undone")
    assert events.recent_corrections(db, ["ann"]) == []

    runs.finish_run(db, run := run._replace(outcome="activated", version="0001", progress=b"{}"))
    runs.save_scores(db, "0001", {b"a": (True, 0.1)})
    assert (runs.last_run(db, "progress"), runs.load_scores(db, "0001")) == (run, {b"a": (True, 0.1)})
    runs.keep_versions(db, [])
    assert runs.load_scores(db, "0001") == {}

    scans.record_scan(db, "/home/ann/Junk", "spam", ["a", "b"], 1)
    assert scans.scanned_names(db, "/home/ann/Junk", "spam") == {"a", "b"}
    assert events.erase_user(db, ["ann"]) == 1
    purge_deleted(db)
    assert scans.scanned_names(db, "/home/ann/Junk", "spam") == set()
    assert [bool(events.export_user(db, [user])) for user in ("ann", "bob")] == [False, True]
    assert list(dict(messages.cached_messages(db))) == [b"\xffb"]


def test_history_lists_and_the_directory(db):
    for key, sent in ((1, 5), (1, 3), (1, 9), (-2, 4), (3, 1)):
        history.record_sent(db, [key], sent, sent)
    history.trim_sent(db, 0, most=2)
    assert history.first_sent(db) == {1: 3, -2: 4}
    assert (history.among_sent(db, [1, 7]), history.among_sent(db, [])) == ({1}, set())

    for entry in (("ann", "a%?:b@x", "block"), ("ann", "a%?:b@x", "allow"), ("", "192.0.2.0/24", "block")):
        lists.put_entry(db, ListEntry(*entry, 1))
    assert lists.entries_among(db, ["a%?:b@x", "nul\0"]) == [("ann", "a%?:b@x", "allow", 1)]
    assert (lists.prefix_lengths(db), lists.entries_of(db, [])) == ([24], [])

    owners = {"all@x": ("ann@x", "ann.b@x"), "a@x": ("ann@x",)}
    directory.change_directory(db, {address: directory.Ownership(each) for address, each in owners.items()})
    assert directory.owners_called(db, "ann") == ["ann@x"]
    assert directory.cached_addresses(db, "ann@x", True, 9) == ["a@x", "all@x"]
    directory.erase_owner(db, "ann@x", ["ann@x", "a@x"], 7)
    assert directory.cached_owners(db, ["a@x", "all@x"]) == ("all@x", "ann.b@x")
    assert (directory.is_erased(db, "a@x"), directory.table_facts(db).changed) == (True, 7)


def test_the_decision_log(db):
    times = {"a": 3 * DAY - 60, "b": 3 * DAY + 0.25, "c": 5 * DAY}
    rows = [
        DecisionRow(name, time, name.encode(), "tag", "spam", 3.0, True, b"d") for name, time in times.items()
    ]
    decisions.add_new_decisions(db, [(row, [1, -number - 1]) for number, row in enumerate(rows)])
    label(db, b"a", "ann", "ham")
    assert decisions.search_decisions(db, [[1], [-1, -2]], 0, decisions.FAR_FUTURE, 9) == [rows[1], rows[0]]
    assert decisions.decisions_after(db, (-math.inf, ""), 1) == rows[:1]
    tallies = decisions.tally_decisions(db, 0, 4 * DAY)
    assert {(each.day, each.label, each.settled, each.messages) for each in tallies} == {
        (2, "ham", True, 1),
        (3, None, True, 1),
        (5, None, False, 1),
    }
    assert {type(each.messages) for each in tallies} == {int}
    assert not decisions.prune_decisions(db, 4 * DAY)
    assert decisions.search_decisions(db, [[1]], 0, decisions.FAR_FUTURE, 9) == rows[2:]


def test_outcomes_fates_and_outages_are_pruned_with_the_log(db):
    for number, moment in enumerate((2 * DAY, 6 * DAY)):
        count = OutcomeCount(str(date.fromtimestamp(moment)), "example.org", "tag", 2)
        decisions.add_outcomes(db, [count, count, count._replace(domain="example.com")])
        fates.record_fates(db, "0a", [(f"{number}@x", Fate("released", moment))])
        fates.record_fates(db, "0a", [(f"{number}@x", Fate("released", 9 * DAY))])
        fates.record_copy(db, f"0{number}", ["4F2A"], moment)
        outages.add_outage(db, Outage("mx", moment - 60, moment))
    decisions.prune_decisions(db, 4 * DAY)
    for domain, recipients in (("", 6), ("example.org", 4)):
        assert decisions.outcomes_by_day(db, date.min, domain) == {
            date.fromtimestamp(6 * DAY): {"tag": recipients}
        }
    assert fates.fates_of(db, "0a", ["0@x", "1@x"]) == {"1@x": ("released", 6 * DAY)}
    assert fates.copied_as(db, "4f2a") == ["01"]
    assert [each.ended for each in outages.outages_between(db, 0, 9 * DAY)] == [6 * DAY]
    fates.erase_fates(db, ["1@x"])
    assert fates.fates_of(db, "0a", ["1@x"]) == {}


def test_a_shared_database_of_format_8_keeps_its_counts_and_digests(site, postgres, monkeypatch):
    site.configure(database=postgres.empty_database())
    config, noon = load_config(site.config_path), 10.5 * DAY
    with monkeypatch.context() as earlier:
        earlier.setattr(client, "MIGRATIONS", [each for each in client.MIGRATIONS if each.name < "0009"])
        earlier.setattr(client, "FORMAT_VERSION", 8)
        with writing(config) as db:
            decisions.add_decisions(db, [DecisionRow("a", noon, b"a", "tag", "spam", 3.0, False, b"")])
            db.execute("INSERT INTO digest_users VALUES ('ann', 'weekly', 7)")
    # Another process has no connection yet.
    site.ctl("rule", "list")
    with reading(config) as db:
        assert list(decisions.outcomes_by_day(db, date.min).values()) == [{"tag": 1}]
        assert digests.subscription_of(db, "ann") == ("weekly", 7, "")


def test_the_index_of_held_mail_and_digests(db):
    def ids(order="least certain", **selection):
        return [row.id for row, *_ in held.matching(db, Selection(**selection), order, 0, 1 << 62, False)]

    held.add_messages(db, [indexed(1, "a@x", 9.0, "100% Off"), indexed(2, "b@x", None)])
    held.add_messages(db, [indexed(3, "a@x", 7.0)])
    held.set_owners(db, "a@x", ["ann"], False, "stamp")
    assert held.stale_addresses(db, None, 9) == ["b@x"]
    assert (ids(), ids(owner="ann"), ids("newest", sender="eve@example.net")) == (
        ["02", "03", "01"],
        ["03", "01"],
        ["03", "02", "01"],
    )
    assert (ids(search="0% OFF"), ids(owner="ann", max_score=8), ids(queue_id="Q2")) == (
        ["01"],
        ["03"],
        ["02"],
    )
    assert (held.count_matching(db, Selection(owner="ann")), held.totals(db)) == (2, ({"held": 3}, 30))

    news = digests.news_for(db, "ann", math.inf)
    assert [row.id for row in digests.least_certain(db, news, 9)] == ["03", "01"]
    digests.note_told(db, news, [news.user], 4)
    held.drop_message(db, "01")
    digests.prune_digests(db, 0)
    digests.set_round(db, digests.Round(5, False))
    assert (digests.count_news(db, news), digests.latest_round(db)) == ((0, ""), (5, False))
    assert list(digests.users_with_mail(db)) == ["ann"]


def test_the_web_pages_key_revocations_and_log(db):
    assert web.ensure_signing_key(db) == web.ensure_signing_key(db)
    entry = web.LogEntry(5, "batch", 0, "admin", "root", "released", "0a", "ann")
    web.add_to_log(db, [entry], 0)
    assert web.is_in_log(db, entry, 0)
    web.erase_user(db, ["ann"], lambda text: False, 9)
    assert [each.about for each in web.read_log(db, ["root"], "0a", "", 0, 1 << 62)] == ["(erased)"]
    assert (web.is_revoked(db, ["user:ann"], 8), web.is_revoked(db, ["user:ann"], 10)) == (True, False)
