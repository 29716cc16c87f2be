import math
import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from msgspec import msgpack

from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.engine.decision import Decision
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars, Search, find_decision, search
from spamd.policy.actions import Action
from spamd.store import decisions
from spamd.store.connection import MIGRATIONS
from spamd.store.database import database_path, reading, writing
from spamd.store.directory import Ownership, change_directory

NOW = 1_800_000_000.0
MAIL = {
    "a": Particulars(
        "b@esp.example", ("Bob+x@example.org",), "", "4F2A", "ann+n@mail.example.net", "<1@x>", "Hi"
    ),
    "b": Particulars("", ("team@example.org", "dave@example.com"), "", "77B", "zoë@bücher.example", "<2@x>"),
    "c": Particulars("ann@example.net", ("carol@example.org",), "", "88C", "ann@example.net", "\udcff"),
}


def log(config, entries, now=NOW):
    decision_log = DecisionLog()
    for entry in entries:
        decision_log.append(entry)
    decision_log.flush(config, now)


def logged(name, time, mail=MAIL["a"], log_odds=0.0):
    return LoggedDecision(name, time, b"i", Decision("ham", Action.ACCEPT, log_odds=log_odds), "accept", mail)


@pytest.fixture
def config(site):
    with writing(site.state_dir) as db:
        change_directory(db, {"team@example.org": Ownership(("bob@example.org", "carol@example.org"))})
    return load_config(site.config_path)


def test_mail_is_found_by_what_a_helpdesk_knows(config):
    log(config, [logged(name, NOW - age * DAY, mail) for age, (name, mail) in enumerate(MAIL.items())])
    for wanted, expected in [
        (Search(), "abc"),
        (Search(sender="ann@mail.example.net"), "a"),
        (Search(sender="@example.net"), "ac"),
        (Search(sender="@example.net", most=1), "a"),
        (Search(sender="@example.net", before=NOW), "c"),
        (Search(sender="@example.net", since=NOW - DAY), "a"),
        (Search(sender="@ample.net"), ""),
        (Search(sender="b@esp.example"), "a"),
        (Search(sender="ZOË@xn--bcher-kva.example"), "b"),
        (Search(recipient="bob@example.org"), "ab"),
        (Search(recipient="bob+x@example.org"), "a"),
        (Search(recipient="team@example.org"), "b"),
        (Search(recipient="@example.com"), "b"),
        (Search(recipient="carol@example.org", sender="@example.net"), "c"),
        (Search(queue_id="4f2a"), "a"),
        (Search(message_id="2@x"), "b"),
        (Search(message_id="<2@x>", queue_id="4F2A"), ""),
    ]:
        assert "".join(each.id for each in search(config, wanted)) == expected, wanted
    assert find_decision(config, "77B").id == find_decision(config, "B").id == "b"


def test_subjects_are_kept_only_if_asked_for(site, config):
    log(config, [logged("a", NOW)])
    site.configure(metrics={"log_subjects": True})
    log(load_config(site.config_path), [logged("b", NOW + 1)])
    assert [each.particulars.subject for each in search(config, Search())] == ["Hi", ""]


def test_old_rows_go_with_their_keys_even_if_no_mail_comes(config, monkeypatch):
    monkeypatch.setattr(decisions, "_PRUNED_AT_ONCE", 2)
    log(config, [logged(str(number), NOW + number) for number in range(9)])
    idle = DecisionLog()
    for _ in range(9):
        idle.flush(config, NOW + (config.metrics.keep_decisions_days + 2) * DAY)
    with reading(config.state_dir) as db:
        for table in ("decisions", "decision_keys", "decision_counts"):
            assert db.execute(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_the_hourly_totals_agree_with_the_rows(config):
    chance = random.Random(1)
    edges = list(map(math.log, decisions.BAND_ODDS))
    rows = [
        (NOW - chance.uniform(0, 20_000), chance.choice([None, -9.0, 1.0, 9.0, *edges])) for _ in range(300)
    ]
    log(config, [logged(str(number), time, log_odds=score) for number, (time, score) in enumerate(rows)])
    for _ in range(30):
        since, settled_by = sorted(NOW - chance.uniform(-100, 21_000) for _ in range(2))
        expected = Counter(
            (decisions.UNSCORED if score is None else sum(score > edge for edge in edges), time <= settled_by)
            for time, score in rows
            if time >= since
        )
        with reading(config.state_dir) as db:
            tallies = decisions.tally_decisions(db, since, settled_by)
        assert {(each.band, each.settled): each.messages for each in tallies} == expected


def test_rows_of_format_1_are_still_found_and_counted(site):
    details = msgpack.encode({"verdict": "spam", "action": "tag", "log_odds": 3.0, "reasons": ["DOLLAR"]})
    site.state_dir.mkdir()
    with closing(sqlite3.connect(database_path(site.state_dir))) as db, db:
        db.executescript(f"{MIGRATIONS[0].read_text()} PRAGMA user_version = 1")
        db.execute("INSERT INTO decisions VALUES ('0a', ?, x'01', 'tag', 'spam', 3.0, 0, ?)", (NOW, details))
    assert find_decision(load_config(site.config_path), "0a").decision.reasons == ("DOLLAR",)
    assert "delivered as spam; its addresses are not recorded" in site.ctl("find").stdout
    with reading(site.state_dir) as db:
        assert decisions.tally_decisions(db, NOW - DAY, NOW + DAY) == [
            (1, 5, "tag", "spam", False, True, None, None, 1)
        ]
