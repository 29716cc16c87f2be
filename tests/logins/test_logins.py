"""The limits, on SQLite and on PostgreSQL. A host here is the daemon's two halves, without the mail."""

import time
from contextlib import closing
from itertools import count

import pytest

from harness import samples
from harness.site import Site
from spamd.admin.state import personal_data
from spamd.cluster.sharing import Sharing
from spamd.config import Config, load_config
from spamd.config.fields import DAY
from spamd.engine import Engine
from spamd.engine.outgoing import scores_as_spam
from spamd.errors import ConfigError, NoInputError, TemporaryError, UsageError
from spamd.features import extract
from spamd.learning.outgoing import record_outgoing
from spamd.logins import alerts, freezing
from spamd.logins.watch import Watch
from spamd.milter.transaction import Peer, login_in
from spamd.quarantine.reinject import Handover
from spamd.store.database import reading
from spamd.store.history import first_sent
from spamd.store.logins import known_logins
from tests.learning.learner import Learner, newsletter

ANN = "ann@example.org"


class Host(Learner):
    def __init__(self, site):
        super().__init__(site)
        self.restart()
        self.sync()

    def restart(self):
        self.watch, self.recorder = Watch(self.config), alerts.Recorder()

    def send(self, recipients, spam=False, days_ago=0, login=ANN):
        counted = self.watch.count(self.config, login, recipients, spam, time.time() - days_ago * DAY)
        self.recorder.note(counted)
        return counted.state

    def sync(self):
        self.recorder.store(self.config)
        Sharing().flush(self.config)
        if self.config.database:
            Sharing().fetch(self.config)

    def is_frozen(self, later=0):
        return self.watch.is_frozen(self.config, ANN, time.time() + later)

    def usage(self):
        self.sync()
        return freezing.reports_for(self.config, ANN)[0].usage


@pytest.fixture(params=["sqlite", "postgresql"])
def host(request, scratch):
    url = request.getfixturevalue("postgres").empty_database() if request.param == "postgresql" else None
    return Host(Site(scratch / "one", database=url))


@pytest.fixture
def single(scratch):
    return Host(Site(scratch / "single"))


@pytest.fixture
def mailed(monkeypatch):
    sent = []

    def send(config, sender, recipients, message):
        sent.append((*recipients, message.read().decode()))
        return Handover({})

    monkeypatch.setattr(alerts, "send", send)
    return sent


def test_a_new_login_has_the_fixed_limits_and_the_message_in_hand_counts(single):
    assert single.send(1000, spam=True, login="bob") == "frozen"
    assert [single.send(each) for each in (200, 1)] == ["normal", "unusual"]
    assert [single.send(each, spam=True) for each in (50, 1)] == ["unusual", "frozen"]
    assert single.is_frozen()


def test_a_freeze_outlasts_a_restart_and_a_thaw_starts_the_counts_anew(host):
    host.send(60, spam=True)
    host.sync()
    host.restart()
    assert host.is_frozen(later=200 * DAY)
    host.send(60, spam=True)

    assert freezing.thaw(host.config, "Ann@Example.org") == [
        f"{ANN} may send mail, and its counts start anew."
    ]

    host.sync()  # This stores a finding from before the thaw.
    assert not host.is_frozen()
    assert host.send(50, spam=True) == "normal"
    assert host.usage()[:3] == (1, 50, 50)
    with pytest.raises(NoInputError, match="is not frozen"):
        freezing.thaw(host.config, ANN)


def test_a_habit_raises_the_limits(host):
    for days_ago, recipients in ((30, 900), (20, 5000), (10, 800), (5, 10)):
        host.send(recipients, days_ago=days_ago)
    assert host.usage() == (0, 0, 0, 800, 1600, 80)
    assert [host.send(1500), host.send(80, spam=True), host.send(1, spam=True)] == [
        "normal",
        "normal",
        "frozen",
    ]


def test_an_attack_does_not_become_a_habit(single):
    single.site.configure(outgoing={"action": "alert"})
    for days_ago in range(20, 5, -1):
        single.send(1000, spam=True, days_ago=days_ago)
    for days_ago in (4, 2, 1):
        single.send(1000, days_ago=days_ago)
    assert single.usage().habit == 0


def test_a_thaw_forgets_a_habit_that_an_unnoticed_attack_has_made(single):
    for days_ago in (12, 11, 10):
        single.send(1000, days_ago=days_ago)
    assert single.usage().habit == 1000
    freezing.freeze(single.config, ANN)
    freezing.thaw(single.config, ANN)
    assert single.usage().habit == 0


def test_hosts_add_up_their_counts_and_one_of_them_sends_the_alert(scratch, postgres, mailed):
    url = postgres.empty_database()
    one, two = (Host(Site(scratch / name, database=url)) for name in ("one", "two"))
    for host in (one, two, one, two, one):
        host.sync()
        assert host.send(10, spam=True) == "normal"
        host.sync()
    two.sync()
    assert two.send(1, spam=True) == "frozen"
    for host in (two, one):
        list(host.recorder.run(host.config, time.time()))
        host.sync()

    assert one.is_frozen()
    ((address, alert),) = mailed
    assert address == "postmaster@example.org" and "Recipients of spam:   51" in alert


@pytest.mark.parametrize(
    ("config", "state", "by_hand"),
    [
        ({"milter": {"shadow": True}}, "spamming", False),
        ({"outgoing": {"action": "alert"}}, "spamming", True),
        ({"outgoing": {"action": "none"}}, "normal", True),
        ({"outgoing": {"exempt": ["Ann@example.org"]}}, "normal", True),
    ],
)
def test_the_config_prevents_a_freeze_and_lifts_one(single, config, state, by_hand):
    single.send(1000, spam=True)
    single.sync()
    single.site.configure(**config)
    assert (single.send(1000, spam=True), single.is_frozen()) == (state, False)
    freezing.freeze(single.config, ANN)
    assert single.is_frozen() == by_hand


def test_a_freeze_that_is_never_stored_lapses(single):
    single.send(1000, spam=True)
    assert single.is_frozen() and not single.is_frozen(later=61)


def test_an_alert_comes_once_for_each_state_and_waits_for_the_mta(single, request):
    single.send(300)
    with pytest.raises(TemporaryError, match="cannot hand mail to the MTA"):
        list(single.recorder.run(single.config, time.time()))
    mailed, minutes = request.getfixturevalue("mailed"), count(2, 2)
    for is_spam in (False, False, True, True):
        single.send(300, is_spam)
        list(single.recorder.run(single.config, time.time() + 60 * next(minutes)))

    assert ["unusually much" in alert for _, alert in mailed] == [True, False]


def test_a_freeze_takes_back_the_trust_that_only_this_login_has_lately_earned(host):
    record_outgoing(host.config, [(ANN, 1)], time.time() - 10 * DAY)
    host.sync()
    list(host.recorder.run(host.config, time.time()))
    record_outgoing(host.config, [(ANN, 1), (ANN, 2), (ANN, 3), ("bob", 3), ("", 4)], time.time())
    host.sync()

    freezing.freeze(host.config, ANN)
    record_outgoing(host.config, [(ANN, 5)], time.time())
    host.sync()

    with reading(host.config) as db:
        assert set(first_sent(db)) == {1, 3, 4}


def test_counts_expire_and_a_freeze_does_not(host, mailed):
    host.send(300, days_ago=91, login="gone")
    host.send(300, spam=True, days_ago=91)
    host.send(1, days_ago=89, login="bob")
    list(host.recorder.run(host.config, time.time()))
    with reading(host.config) as db:
        assert sorted(known_logins(db)) == [ANN, "bob"]


def test_counts_are_exported_and_erased_with_their_user(host):
    host.send(300)
    host.send(1, login="bob@example.org")
    record_outgoing(host.config, [(ANN, 1)], time.time())
    host.sync()
    with closing(personal_data.Person(host.config, ANN)) as person:
        (login,) = next(part for name, part in personal_data.export(host.config, person) if name == "logins")
        assert (login["state"], login["sent"][0]["recipients"]) == ("unusual", 300)
        personal_data.erase(host.config, person)

    with reading(host.config) as db:
        assert known_logins(db) == ["bob@example.org"]
    files = [path for path in host.site.state_dir.rglob("*") if path.is_file()]
    assert [path for path in files if ANN.encode() in path.read_bytes()] == []


def test_counts_and_freezes_survive_a_restore_and_the_move_to_postgresql(single, scratch, postgres):
    single.send(70, spam=True)
    single.sync()
    before = freezing.reports_for(single.config, ANN)
    single.ctl("backup", scratch / "backup.tar.gz")
    restored = Learner(Site(scratch / "restored"))
    restored.ctl("restore", scratch / "backup.tar.gz")
    restored.site.configure(database=postgres.empty_database())
    restored.ctl("move")

    assert freezing.reports_for(restored.config, ANN) == before
    assert Host(restored.site).is_frozen()


def test_bad_input_is_refused_with_its_cause(single):
    for name in ("", "@example.org", "*", "ann\nbob"):
        with pytest.raises(UsageError, match="not one login"):
            freezing.freeze(single.config, name)
    single.site.configure(outgoing={"contact": "Zoë"})
    with pytest.raises(ConfigError, match="ASCII"):
        freezing.freeze(single.config, ANN)


def test_a_login_has_one_spelling():
    assert login_in("Ann+2B@Example.org", Peer(is_postfix=True)) == "ann+2b@example.org"
    assert login_in("Zo+C3+AB+2B%41@Example.org", Peer(is_postfix=False)) == "zoë+%41@example.org"


def test_neither_the_sites_model_nor_its_own_name_speaks_for_or_against_a_message(trained_learner):
    engine = Engine.from_state(trained_learner.config)
    scam = "Congratulations winner! You have won $1,000,000. Click here to claim: http://prize.example.top/"
    hammy = extract(samples.ham(1)[0]).sender
    for sender in (hammy, "ann@xkqzvbnw.top"):
        mail = (samples.message("You have won", scam, sender), newsletter(1, sender))
        assert [scores_as_spam(engine.config, engine.model, extract(raw)) for raw in mail] == [True, False]
    engine.close()


@pytest.mark.parametrize(
    ("link", "is_spam"),
    [("shop.example.org", False), ("offers.example.net", True), ("bit.ly", True), ("offer.pages.dev", True)],
)
def test_advertising_is_spam_only_if_it_leads_away_from_known_sites(link, is_spam):
    text = (
        "Congratulations! Claim your exclusive reward now. Click here to get your free gift before this "
        f"limited offer expires: https://{link}/gift To unsubscribe from these offers, click here."
    )
    raw = samples.message("Your reward is waiting", text, "news@example.org")
    assert scores_as_spam(Config(), None, extract(raw)) is is_spam


@pytest.mark.parametrize(
    "typed", ["ann@example.org, bob", "ann@example.org bob", "@example.org", "*@example.org"]
)
def test_an_exemption_that_would_match_no_login_is_refused(site, typed):
    site.configure(outgoing={"exempt": typed})
    with pytest.raises(ConfigError, match=r"outgoing.exempt: .* is not one login"):
        load_config(site.config_path)
