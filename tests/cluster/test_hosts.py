"""Two hosts on one PostgreSQL. Each does here what its daemon would: `sync` is one round of that."""

import gzip
import shutil
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import date
from io import BytesIO

import pytest

from harness import CHECKOUT, samples
from harness.postfix import Postfix
from harness.postgres import PASSWORD, Line
from harness.processes import free_port, scratch_folder
from harness.site import Site
from spamd.admin.state.personal_data import repeat_erasures
from spamd.cluster import held_mail
from spamd.cluster.sharing import Sharing
from spamd.config import load_config
from spamd.engine import Engine, Envelope
from spamd.errors import ConfigError, DataError, NoInputError, TemporaryError, UsageError
from spamd.learning.outgoing import record_outgoing
from spamd.metrics.campaigns import is_copy, search_like
from spamd.metrics.decision_log import Search, search
from spamd.metrics.monitor import Monitor
from spamd.quarantine import layout, review
from spamd.quarantine.digest import send_digests
from spamd.quarantine.expiry import expire
from spamd.quarantine.index import Index, Selection, usage
from spamd.quarantine.ingest import Ingest
from spamd.quarantine.maildir import Quarantine, Record
from spamd.quarantine.spool import Holder
from spamd.quarantine.states import MESSAGE_STATES
from spamd.quarantine.upkeep import Upkeep
from spamd.store import postgres as client
from spamd.store import recalls
from spamd.store.database import FORMAT_VERSION, Reader, copy_folder, database_path, reading, writing
from spamd.store.decisions import outcomes_by_day
from spamd.store.directory import Ownership, TableFacts, change_directory, set_table_facts
from spamd.store.history import among_sent, first_sent
from spamd.store.logins import standings, tallies_of
from spamd.training.lock import training_lock
from spamd.web.app import create_app
from tests.learning.learner import Learner, newsletter
from tests.metrics.campaigns import decided, phish
from tests.web.conftest import Visitor

ALICE, BOB, CAROL = "alice@example.org", "bob@example.org", "carol@example.org"


class Host(Learner):
    def sync(self):
        Sharing().flush(self.config)
        Sharing().fetch(self.config)

    def hold(self, number, raw=None, recipients=(ALICE,)):
        record = Record(
            f"{number:016x}", time.time(), "quarantine", "eve@example.net", recipients, log_odds=8.0
        )
        Holder(self.config).hold(record, BytesIO(raw or samples.message(f"Offer {number}")))
        return record.id

    def held(self):
        return {entry.id: entry.states for entry in Index(self.config).entries(Selection(MESSAGE_STATES))}

    def reasons_for(self, raw):
        return set(self.decide(raw).reasons)


@pytest.fixture(scope="module")
def shared_mta(as_root):
    with scratch_folder() as folder, Postfix(folder) as server:
        yield server


@pytest.fixture
def mta(shared_mta):
    shared_mta.clear()
    return shared_mta


@pytest.fixture
def url(postgres):
    return postgres.empty_database()


@pytest.fixture
def new_host(scratch, url, shared_mta):
    quarantine = {"min_free_megabytes": 0, "smtp": f"127.0.0.1:{shared_mta.release_port}"}
    return lambda name, database=url: Host(Site(scratch / name, database=database, quarantine=quarantine))


@pytest.fixture
def one(new_host):
    return new_host("one")


@pytest.fixture
def two(new_host):
    return new_host("two")


@pytest.fixture
def single(new_host, trained_state):
    """A trained site on SQLite, with some of everything."""
    host = new_host("single", None)
    shutil.copytree(trained_state, host.site.state_dir)
    host.ctl("allow", "add", "friend@example.net")
    host.learn("spam", newsletter(1), "--user", ALICE)
    record_outgoing(host.config, [("", 7)], time.time())
    review.release(host.config, host.hold(1, recipients=(ALICE, BOB)), ALICE)
    review.confirm(host.config, host.hold(2))
    list(send_digests(host.config, time.time()))
    return host


def all_that_it_knows(host):
    with reading(host.config) as db:
        sent = first_sent(db)
    return (
        [host.ctl(*command.split()) for command in ("labels list", "allow list", "model list --json")],
        host.ctl("quarantine", "list", "--json", "--state", "all"),
        [Index(host.config).message(each).read() for each in host.held()],
        host.decide(newsletter(2)),
        sent,
    )


def down(host):
    host.site.configure(database=f"postgresql://spamd:{PASSWORD}@127.0.0.1:{free_port()}/spamd")


def test_a_site_moves_whole_and_a_new_host_needs_only_the_config(single, two, url, mta):
    before = all_that_it_knows(single)
    single.site.configure(database=url)
    with pytest.raises(ConfigError, match="spamdctl move"):
        single.held()
    assert single.decide(newsletter(2)) == before[3]

    assert "Held messages moved: 2" in single.ctl("move")
    assert "Held messages moved: 0" in single.ctl("move")
    assert all_that_it_knows(single) == before
    shutil.rmtree(single.site.state_dir)
    assert all_that_it_knows(two) == before
    mta.clear()
    assert list(send_digests(two.config, time.time())) == []
    assert review.release(two.config, f"{1:016x}")[:2] == ([BOB], [ALICE])
    assert len(mta.delivered()) == 1
    assert two.train().run.outcome == "activated"


def test_a_site_of_the_first_release_moves_whole(new_host, one, two):
    for host in (stays := new_host("stays", None), one):
        shutil.copytree(CHECKOUT / "tests/quarantine/format-1", host.site.state_dir)
        shutil.copytree(CHECKOUT / "tests/model/format-1", host.models.path)
        with closing(sqlite3.connect(database_path(host.site.state_dir))) as db:
            db.executescript((CHECKOUT / "tests/store/format-1.sql").read_text())
    one.ctl("move")
    assert all_that_it_knows(two) == all_that_it_knows(stays)
    assert len(two.held()) > 1
    told = [[each[:2] for each in send_digests(host.config, time.time())] for host in (stays, two)]
    assert told[0] == told[1]


def test_format_8_keeps_its_rules_logins_campaigns_and_recalls_also_through_a_move(new_host, one, two):
    for host in (stays := new_host("stays", None), one):
        host.site.state_dir.mkdir(exist_ok=True)
        with closing(sqlite3.connect(database_path(host.site.state_dir))) as db:
            db.executescript((CHECKOUT / "tests/store/format-8.sql").read_text())
    one.ctl("move")
    for host in (stays, two):
        assert "disk-images" in host.ctl("rule", "list")
        first, *_ = found = search(host.config, Search(link="parcel-fee.example"))
        assert search_like(host.config, first, Search()) == found
        assert [is_copy(each, decided("new", phish(3))) for each in found] == [True, True]
        with writing(host.config) as db:
            assert [tally.recipients for tally in tallies_of(db, "ann")] == [1]
            assert [standing.login for standing in standings(db)] == ["bob"]
            campaign = recalls.campaign_that_took(db, first.id)
            assert [row.mailbox for row in recalls.noted_copies(db, campaign, "moved")] == ["INBOX"] * 2
            assert recalls.delete_labels(db, campaign) == 2
            assert sum(outcomes_by_day(db, date.min).values(), Counter()) == {"accept": 2}


def test_a_new_host_knows_the_aliases_before_it_says_whose_mail_is_whose(one, two):
    with writing(one.config) as db:
        change_directory(db, {"sales@example.org": Ownership((ALICE,))})
        set_table_facts(db, TableFacts("Postfix", complete=True, changed=1))
    held = one.hold(1, recipients=("sales@example.org",))
    one.sync()
    assert [entry.id for entry in Index(two.config).entries(Selection(owner=ALICE))] == [held]


def test_the_web_page_needs_no_daemon_and_releases_another_hosts_mail(one, new_host, mta):
    held, page = one.hold(1), new_host("page")
    one.sync()
    for host in (one, page):
        host.site.configure(web={"url": "http://localhost"})
    app = create_app(lambda: page.config)
    admin = Visitor(app, one.ctl("web", "link", "--admin").strip())
    assert held in admin.get("/admin/mail").html
    assert "Offer 1" in admin.get(f"/admin/mail/{held}").text
    alice = Visitor(app, one.ctl("web", "link", ALICE).strip())
    alice.post("/", do="deliver", id=held)
    assert (one.held(), len(mta.delivered(ALICE))) == ({held: {ALICE: "released"}}, 1)
    app.extensions["link_mailer"].close()


def test_a_second_site_brings_only_its_mail(single, one, url):
    one.ctl("block", "add", "enemy@example.net")
    held = single.held()
    single.site.configure(database=url)
    with pytest.raises(UsageError, match="--held-only"):
        single.ctl("move")
    assert database_path(single.site.state_dir).exists()
    single.ctl("move", "--held-only")
    assert one.held() == held
    assert "enemy@" in one.ctl("block", "list")
    assert "friend@" not in one.ctl("allow", "list")


def test_a_backup_of_either_kind_of_site_restores_on_the_other(single, one, new_host, scratch, mta):
    before = all_that_it_knows(single)
    single.ctl("backup", scratch / "first")
    one.ctl("restore", scratch / "first")
    assert all_that_it_knows(one) == before

    one.ctl("backup", scratch / "second")
    assert PASSWORD.encode() not in gzip.decompress((scratch / "second").read_bytes())
    (back := new_host("back", None)).ctl("restore", scratch / "second")
    assert all_that_it_knows(back) == before

    one.ctl("allow", "remove", "friend@example.net")
    review.release(one.config, f"{1:016x}")
    later = one.hold(3)
    one.ctl("restore", scratch / "second")
    assert "friend@" in one.ctl("allow", "list")
    assert later in one.held()
    assert review.release(one.config, f"{1:016x}").delivered == []


def test_corrections_lists_history_and_models_reach_the_other_host_and_outlast_the_database(one, two):
    one.train(samples.ham(20), samples.spam(20))
    two.sync()
    one.learn("spam", newsletter(1), "--user", ALICE)
    one.ctl("block", "add", "enemy@example.net")
    record_outgoing(one.config, [("", 7)], time.time())
    one.sync()
    two.sync()
    assert two.models.active() == one.models.active()
    assert "CORRECTED_SPAM" in two.reasons_for(newsletter(2))

    one.learn("forget", newsletter(1), "--user", ALICE)
    first = one.models.active()
    two.train(spam=samples.spam(5, seed=1))
    one.sync()
    assert one.models.active() == two.models.active() != first
    one.ctl("model", "rollback")
    two.sync()

    down(two)
    assert two.models.active() == first
    assert "CORRECTED_SPAM" not in two.reasons_for(newsletter(2))
    assert "BLOCK_LIST" in two.reasons_for(samples.message(sender="enemy@example.net"))
    assert Reader(two.config).ask(lambda db: among_sent(db, [7, 8])) == {7}


def test_a_host_that_missed_the_list_of_changes_copies_all_anew(one, two, postgres):
    one.ctl("block", "add", "enemy@example.net")
    two.sync()
    one.ctl("block", "remove", "enemy@example.net")
    postgres.ask("UPDATE changes SET noted = noted - interval '1 day'", "spamd")
    one.sync()
    assert postgres.ask("SELECT * FROM changes", "spamd") == []
    two.sync()
    assert "BLOCK_LIST" not in two.reasons_for(samples.message(sender="enemy@example.net"))


def test_mail_waits_on_the_disk_while_the_database_is_down(one, two, url):
    large = samples.message(body="x" * 70 + "\n" * 2) + b"\0\xff" * 1_300_000
    down(one)
    held = one.hold(1, large, (ALICE, "\udcff" * 2000 + "@example.org"))
    with pytest.raises(TemporaryError, match="cannot reach"):
        one.sync()
    file = Quarantine(one.config).find(held).path
    content = file.read_bytes()

    one.site.configure(database=url)
    one.sync()
    assert (list(layout.spooled_files(one.config)), Index(two.config).message(held).read()) == ([], large)
    # As after a crash between the commit and the file's removal.
    review.confirm(two.config, held)
    file.write_bytes(content)
    one.sync()
    assert usage(one.config).messages == dict.fromkeys(MESSAGE_STATES, 0) | {"confirmed": 1}


def test_each_recipient_gets_one_release_and_one_digest(one, two, mta):
    held, now = one.hold(1, recipients=(ALICE, BOB)), time.time()
    one.sync()
    with ThreadPoolExecutor() as pool:
        rounds = pool.map(lambda host: list(send_digests(host.config, now + 1, True)), [one, two] * 2)
        assert sorted(each.recipient for sent in rounds for each in sent) == [ALICE, BOB]
        mta.clear()
        list(pool.map(lambda host: review.release(host.config, held), [one, two] * 2))
    assert (len(mta.delivered(ALICE)), len(mta.delivered(BOB))) == (1, 1)
    assert two.held() == {held: {ALICE: "released", BOB: "released"}}


def test_a_release_during_which_the_database_is_lost_is_not_repeated(one, two, mta, postgres, monkeypatch):
    def send_and_lose_it(*arguments):
        monkeypatch.undo()
        handover = review.send(*arguments)
        postgres.ask("SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = 'spamd'")
        return handover

    held = one.hold(1)
    monkeypatch.setattr(review, "send", send_and_lose_it)
    assert review.release(one.config, held).delivered == [ALICE]
    assert review.release(two.config, held).in_doubt == [ALICE]
    assert Upkeep(one.config).release() == []
    assert two.ctl("quarantine", "list", "--json") == ""
    assert review.release(two.config, held).earlier == [ALICE]
    assert len(mta.delivered()) == 1
    assert "quarantine" in two.ctl("labels", "list")


def test_held_mail_is_deleted_for_one_expired_and_erased(one, two, postgres):
    both, old = one.hold(1, recipients=(ALICE, BOB)), one.hold(2, recipients=(BOB,))
    one.ctl("allow", "add", "--user", ALICE, "friend@example.net")
    review.confirm(one.config, both, ALICE)
    review.confirm(one.config, old)
    assert expire(two.config, time.time() + 400 * 86400) == {"confirmed": 1}
    with pytest.raises(NoInputError):
        Index(one.config).message(old)
    one.sync()

    two.ctl("user", "erase", ALICE, "--yes")
    two.ctl("quarantine", "reindex")
    one.sync()
    assert one.held() == {both: {BOB: "held"}}
    for (table,) in postgres.ask("SELECT tablename FROM pg_tables WHERE schemaname = 'public'", "spamd"):
        # What is left of the message is Bob's, and has her in its To header.
        assert table == "held_content" or "alice" not in str(postgres.ask(f"SELECT * FROM {table}", "spamd"))
    assert not [
        path
        for path in one.site.state_dir.rglob("*")
        if path.is_file() and b"alice" in path.read_bytes().replace(b"\nTo: alice", b"")
    ]


def blocks(host):
    return "BLOCK_LIST" in host.reasons_for(samples.message(sender="enemy@example.net"))


def test_a_database_that_goes_back_in_time_gets_back_mail_releases_and_erasures(
    one, two, postgres, scratch, mta
):
    early, carols = one.hold(1), one.hold(2, recipients=(CAROL,))
    one.ctl("allow", "add", "--user", CAROL, "friend@example.net")
    for host in (one, two):
        host.sync()
    dump = postgres.dump(scratch / "dump")
    late, deleted = one.hold(3, recipients=(ALICE, BOB)), one.hold(4)
    one.sync()
    review.release(two.config, early)
    review.release(two.config, late, ALICE)
    review.delete(one.config, deleted)
    two.ctl("user", "erase", CAROL, "--yes")

    postgres.load(dump)
    assert carols in one.held()
    with pytest.raises(TemporaryError, match="has yet to say what it has released"):
        review.release(one.config, early)
    for host in (two, one):
        host.sync()
    assert repeat_erasures(two.config) == 1
    assert one.held() == {early: {ALICE: "released"}, late: {ALICE: "released", BOB: "held"}}
    assert "friend@" not in one.ctl("allow", "list")
    assert [review.release(one.config, each).delivered for each in (early, late)] == [[], [BOB]]
    assert len(mta.delivered()) == 3


@pytest.mark.parametrize("remedy", ["load", "restore", "move"])
def test_a_database_that_comes_back_empty_is_left_alone_until_it_is_filled(
    one, two, postgres, scratch, mta, remedy
):
    one.ctl("block", "add", "enemy@example.net")
    first = one.hold(1)
    for host in (one, two, one):
        host.sync()
    one.ctl("backup", scratch / "backup")
    dump, second = postgres.dump(scratch / "dump"), two.hold(2)
    review.release(two.config, first)
    two.sync()

    postgres.empty_database()
    third = two.hold(3)
    for host in (one, two):
        with pytest.raises(DataError, match="is empty"):
            host.sync()
        assert blocks(host)
    assert postgres.ask("SELECT * FROM pg_tables WHERE schemaname = 'public'", "spamd") == []

    if remedy == "load":
        postgres.load(dump)
    else:
        one.ctl(*(["restore", scratch / "backup"] if remedy == "restore" else ["move"]))
    with pytest.raises(TemporaryError, match="has yet to say"):
        review.release(one.config, first)
    for host in (one, two):
        host.sync()
        assert blocks(host)
    assert one.held() == {first: {ALICE: "released"}, second: {ALICE: "held"}, third: {ALICE: "held"}}
    assert (review.release(one.config, first).earlier, len(mta.delivered())) == ([ALICE], 1)


def test_a_host_without_its_copy_of_the_lists_says_so_and_only_tags(one):
    def decide():
        with closing(Engine(one.config, None, faults.append)) as engine:
            return engine.decide(samples.message(sender="enemy@example.net"), Envelope("", (ALICE,)))

    one.site.configure(policy={"block": ["enemy@example.net"]})
    one.sync()
    down(one)
    faults = []
    assert (decide().action, faults) == ("quarantine", [])
    shutil.rmtree(copy_folder(one.config))
    assert decide().action == "tag"
    assert "has yet to get the lists" in faults[0]


def test_a_host_keeps_its_files_for_a_week_and_not_those_of_deleted_mail(one, two, monkeypatch):
    def kept():
        with writing(one.config) as db:
            held_mail.reconcile(Ingest(one.config, db), always=True)
        return {file.record.id: file.record.by_index for file in Quarantine(one.config).messages()}

    both, deleted = one.hold(1, recipients=(ALICE, BOB)), one.hold(2)
    one.sync()
    review.delete(two.config, both, ALICE)
    review.delete(two.config, deleted)
    assert kept() == {both: {1: BOB}}
    monkeypatch.setattr(held_mail, "KEPT_DAYS", -1)
    assert (kept(), list(two.held())) == ({}, [both])


def test_a_host_waits_for_anothers_training_and_then_reads_its_own_folders(one, two, scratch):
    with ThreadPoolExecutor() as pool:
        with training_lock(one.config):
            run = pool.submit(two.train, samples.ham(20), samples.spam(20))
            with suppress(TimeoutError):
                run.result(0.5)
            assert (run.done(), two.messages_read) == (False, 0)
        assert run.result().run.outcome == "activated"
    # The same path is another folder on another host.
    folder = samples.write_maildir(scratch / "Junk", samples.spam(3, seed=2))
    for host, read in ((one, 3), (two, 3), (one, 0)):
        host.train(spam=folder)
        assert host.messages_read == read


def test_one_host_gives_the_sites_metrics_until_it_falls_silent(one, two, postgres):
    def held_on_each():
        return [
            sample.value
            for host in (one, two)
            for family in Monitor(host.config).collect()
            for sample in family.samples
            if (sample.name, sample.labels) == ("spamd_quarantine_messages", {"state": "held"})
        ]

    two.hold(1)
    for host in (one, two):
        host.sync()
    assert held_on_each() == [1]
    postgres.ask("UPDATE hosts SET seen = seen - interval '1 minute' WHERE name LIKE '%/one/%'", "spamd")
    down(one)
    assert held_on_each() == [1]


def test_the_older_of_two_releases_says_why_it_waits_and_loses_nothing(one, postgres):
    one.ctl("block", "add", "enemy@example.net")
    one.sync()
    postgres.ask(f"UPDATE site SET format = {FORMAT_VERSION + 1}", "spamd")
    held = one.hold(1)
    with pytest.raises(DataError, match="another host runs a newer release"):
        one.sync()
    assert "BLOCK_LIST" in one.reasons_for(samples.message(sender="enemy@example.net"))
    postgres.ask(f"UPDATE site SET format = {FORMAT_VERSION}", "spamd")
    assert list(one.held()) == [held]


def test_a_server_that_falls_silent_is_not_waited_for(new_host, postgres, url, monkeypatch):
    monkeypatch.setattr(client, "_ANSWER_SECONDS", 0)
    with Line(postgres) as line:
        config = new_host("cut", line.url(url)).config
        with reading(config, 0) as db, line.cut(), pytest.raises(TemporaryError, match="did not answer"):
            first_sent(db)


def test_mail_is_held_whichever_question_the_database_leaves_unanswered(one, monkeypatch):
    def hold_meanwhile(db, *arguments):
        if threading.current_thread() is threading.main_thread() and len(held) < 100:
            held.append(pool.submit(one.hold, len(held) + 1).result(20))
        return execute(db, *arguments)

    held, execute = [], client.Postgres.execute
    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(client.Postgres, "execute", hold_meanwhile)
        one.sync()

    assert 5 < len(held) < 100
    assert sorted(one.held()) == held


@pytest.mark.parametrize(
    "written",
    [
        "postgresql://spamd:{0}x@127.0.0.1:{1}/spamd",
        "postgresql://spamd:a@{0}@127.0.0.1:{1}/spamd",
        "postgresql://spamd:{0}/a@127.0.0.1:{1}/spamd",
        "postgresql://spamd:{0}%zz@127.0.0.1:{1}/spamd",
        "postgresql://spamd@127.0.0.1:{1}/spamd?password={0}&colour=red",
        "host=127.0.0.1 port={1} password={0}",
        "postgresql://spamd:{0}: [@127.0.0.1:{1}/spamd",
    ],
)
def test_no_error_shows_the_password(scratch, postgres, written):
    path = scratch / "spamd.yaml"
    path.write_text(f"state_dir: state\ndatabase: {written.format(PASSWORD, postgres.port)}\n")
    with pytest.raises((ConfigError, TemporaryError)) as raised, reading(load_config(path)):
        pass
    assert PASSWORD not in str(raised.value)


def test_the_password_may_be_in_a_file_of_its_own(new_host, url, scratch):
    (scratch / "pass").write_text(f"*:*:*:spamd:{PASSWORD}\n")
    (scratch / "pass").chmod(0o600)
    assert new_host("file", f"{url.replace(f':{PASSWORD}', '')}?passfile={scratch}/pass").held() == {}


def test_review_over_imap_is_refused_rather_than_left_empty(one):
    one.site.configure(quarantine={"group": "mail"})
    with pytest.raises(ConfigError, match=r"remove quarantine\.group"):
        load_config(one.site.config_path)


def test_hosts_that_start_together_make_the_tables_once(new_host):
    hosts = [new_host(name) for name in "abcd"]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(Host.held, hosts)) == [{}] * 4
