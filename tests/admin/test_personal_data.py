import time
from contextlib import closing
from io import BytesIO

import numpy as np
import pytest

from harness import samples
from harness.site import Site
from spamd.admin.state.personal_data import Person, erase
from spamd.cluster.fetching import fetch
from spamd.engine.decision import Decision
from spamd.metrics.decision_log import DecisionLog, LoggedDecision, Particulars, Search, search
from spamd.policy import preferences
from spamd.policy.actions import Action
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Holder
from spamd.store import events, scans
from spamd.store.database import writing
from spamd.training import fitting
from tests.learning.learner import Learner
from tests.recipients.conftest import no_memory  # noqa: F401
from tests.store.test_back_ends import label

BOB, CAROL, OTHER_BOB = "bob@example.org", "carol@example.org", "bob@example.org.uk"


def erased(config, name):
    with closing(Person(config, name)) as person:
        erase(config, person)
        return person.user


def log(config, *mail):
    decisions = DecisionLog()
    for number, each in enumerate(mail):
        decision = Decision("ham", Action.ACCEPT)
        decisions.append(LoggedDecision(str(number), time.time() - number, b"", decision, "accept", each))
    decisions.flush(config, time.time())


@pytest.mark.parametrize("kind", ["hash", "sqlite"])
def test_erasing_never_falls_on_the_owner_of_a_catch_all(postfix, kind):
    aliases = {BOB: BOB, "sales@example.org": BOB, "@example.org": CAROL}
    text = "".join(f"{key} {value}\n" for key, value in aliases.items())
    table = postfix.sql_table("v", aliases) if kind == "sqlite" else postfix.table(kind, "v", text)
    postfix.set(virtual_alias_maps=table)
    directory, config = postfix.refreshed("left@example.org", "sales@example.org"), postfix.config
    preferences.add_entries(config, "block", ["*.top"], CAROL)
    log(config, *(Particulars(recipients=(f"{name}@example.org",)) for name in ("left+x", "any", "sales")))

    for name in ("left@example.org", BOB, BOB, "sales@example.org"):
        assert erased(config, name) == name
    assert [each.particulars.recipients for each in search(config, Search())] == [
        (),
        ("any@example.org",),
        (),
    ]
    assert len(preferences.list_entries(config, CAROL)) == 1
    assert directory.owners("sales@example.org") != (CAROL,)
    assert erased(config, CAROL) == CAROL
    assert not preferences.list_entries(config, None)


@pytest.mark.parametrize(
    ("user", "own", "other", "others"),
    [
        (
            "bob@a.example",
            "/var/vmail/a.example/bob/.Junk",
            "bob@b.example",
            "/var/vmail/b.example/bob/.Junk",
        ),
        ("mail@a.example", "/var/mail/mail/.Junk", "carol", "/var/mail/carol/.Junk"),
    ],
)
def test_paths_that_only_share_a_part_of_the_name_stay(learner, user, own, other, others):
    config = learner.config
    for path in (
        config.state_dir / "spamd.sqlite.moved-20260101-000000",
        config.state_dir / "before-restore.tar.gz",
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text(user)
    with writing(config) as db:
        for name, folder in ((user, own), (other, others)):
            label(db, name.encode(), name, location=f"{folder}/cur/1")
            scans.record_scan(db, folder, "spam", ["1"], 1)
    erased(config, user)
    with writing(config) as db:
        assert list(events.locations(db).values()) == [f"{others}/cur/1"]
        assert [scans.scanned_names(db, folder, "spam") for folder in (own, others)] == [set(), {"1"}]
    files = [path for path in config.state_dir.rglob("*") if path.is_file()]
    assert not [path for path in files if user.encode() in path.read_bytes()]


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_restore_does_not_bring_an_erased_user_back(request, scratch, is_shared):
    url = request.getfixturevalue("postgres").empty_database() if is_shared else None
    learner = Learner(Site(scratch / "site", database=url, quarantine={"min_free_megabytes": 0}))

    def hold(message_id, *recipients):
        record = Record(message_id, time.time(), "quarantine", "", recipients)
        Holder(learner.config).hold(record, BytesIO(samples.message()))

    hold("a1", BOB)
    hold("a2", BOB, CAROL)
    for user in (BOB, CAROL):
        learner.ctl("allow", "add", "--user", user, "friend@example.net")
    learner.ctl("backup", scratch / "backup")
    erased(learner.config, BOB)
    hold("a3", BOB)
    for _ in range(2):
        learner.ctl("restore", scratch / "backup")
        held = {entry.id: entry.recipients for entry in Index(learner.config).entries(Selection())}
        assert held == {"a2": [CAROL], "a3": [BOB]}
        assert [each.scope for each in preferences.list_entries(learner.config, None)] == [CAROL]


def test_others_of_a_like_name_stay(postfix):
    config = postfix.config
    others = (OTHER_BOB, "jim.bob@example.org", "jimbob@example.org")
    for name in (BOB, *others):
        preferences.add_entries(config, "allow", [name], CAROL)
    log(
        config,
        *(Particulars(name, (name, CAROL), from_address=name) for name in ("Bob+x@example.org", *others)),
    )
    erased(config, BOB)
    assert [each.particulars for each in search(config, Search())] == [
        Particulars(recipients=(CAROL,)),
        *(Particulars(name, (name, CAROL), from_address=name) for name in others),
    ]
    assert search(config, Search(sender=BOB)) == search(config, Search(recipient=BOB)) == []
    assert {each.entry for each in preferences.list_entries(config, CAROL)} == set(others)


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_users_layers_of_an_older_release_leave_every_model_on_every_host(request, scratch, is_shared):
    url = request.getfixturevalue("postgres").empty_database() if is_shared else None
    hosts = [Learner(Site(scratch / name, database=url)) for name in ("one", "two")[: 1 + is_shared]]
    learner = hosts[0]
    learner.train(samples.ham(40), samples.spam(40))
    with pytest.MonkeyPatch.context() as older:
        older.setattr(fitting, "reputation_tables", lambda _: {"layer_tokens": np.arange(3)})
        for seed in (1, 2):
            learner.ctl("learn", "spam", "--user", BOB, learner.saved(samples.spam(7, seed=seed)))
            learner.train()

    def have_layers(host):
        if is_shared:
            fetch(host.config)
        return ["layer_tokens" in host.models.load(version).tables for version in host.models.versions()]

    assert have_layers(hosts[-1]) == [False, True, True]
    erased(learner.config, BOB)
    for host in hosts:
        assert have_layers(host) == [False] * 3
        assert host.models.active() == host.models.versions()[2]
    assert "lost" not in learner.ctl("status")
    assert "Model 0002" in learner.ctl("model", "rollback")
    assert learner.train().run.outcome == "activated"
