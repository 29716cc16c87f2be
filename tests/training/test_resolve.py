"""One user's word holds for that user, and for others only as far as other evidence bears it out."""

import random
import time

import pytest

from harness import samples
from spamd.errors import DataError
from spamd.features import extract
from spamd.learning import events
from spamd.learning.outgoing import record_outgoing
from spamd.odds import SURE
from spamd.sender.evidence import Evidence
from spamd.store.events import Authority, LabelEvent
from spamd.store.history import key_of
from spamd.training import run
from spamd.training.examples import stored_mail
from spamd.training.layers import ScoredMail
from spamd.training.support import Claim, borne_out
from tests.learning import delivered, newsletter

ALICE, BOB, CAROL, ZOE = (f"{name}@example.org" for name in ("alice", "bob", "carol", "zoe"))
TOPICS = "pruning grafting compost mulch seedlings frost irrigation harvest apples pears slugs aphids".split()
FOREIGN = "lorem ipsum dolor amet elit sed tempor labore magna aliqua enim minim veniam nostrud".split()
LIST_HEADERS = {
    "List-Id": "Orchard keepers <orchards.lists.example>",
    "List-Post": "<mailto:orchards@lists.example>",
    "List-Unsubscribe": "<mailto:orchards-leave@lists.example>",
    "Precedence": "list",
}


def post(number):
    """By a new author each time, so that only the list is in common."""
    text = samples.ham(1, seed=1000 + number)[0].partition(b"\n\n")[2].decode()
    topic = " ".join(random.Random(number).sample(TOPICS, 3))
    footer = "To leave the orchards list, write to orchards-leave at lists.example"
    author = f"keeper{number}@farm{number}.example"
    return samples.message(f"[orchards] {topic}", f"{text}\n{footer}", author, headers=LIST_HEADERS)


def new_spam(number):
    words = " ".join(random.Random(number).choices(FOREIGN, k=40))
    return samples.message(f"Oferta {number}", words, f"x@{number}.example")


def report(learner, user, label, mail):
    learner.ctl("learn", label, "--user", user, learner.saved(mail))


def actions(learner, mail, user):
    return [learner.decide(raw, user).action for raw in mail]


def keeps(learner, user, mail):
    inbox = samples.write_maildir(learner.folder / "home" / user / "Maildir", [])
    for raw in mail:
        (inbox / f"cur/{time.time_ns()}.host:2,S").write_bytes(raw)
    learner.site.configure(training={"ham": [learner.folder / "home/*/Maildir"]})


@pytest.mark.parametrize("others_keep_it", [False, True])
def test_a_list_that_one_user_junks_is_tagged_for_that_user_alone(trained_learner, others_keep_it):
    learner, later = trained_learner, [post(number) for number in range(50, 60)]
    if others_keep_it:
        learner.train(ham=[post(number) for number in range(100, 130)])
    report(learner, "alice", "spam", map(post, range(7)))
    learner.train()
    learner.train(days_later=200)  # By now her corrections have run out, and only her layer is left.
    learner.site.configure(profile="aggressive", policy={"stale_after_days": 1000})
    assert actions(learner, later, ALICE) == ["tag"] * 10
    learner.site.configure(profile="cautious")
    assert actions(learner, later, ALICE) == ["tag"] * 10
    learner.site.configure(profile="average")
    assert "USER_SPAM" in learner.decide(later[0], ALICE).reasons
    assert actions(learner, later, ZOE) == ["accept"] * 10
    assert actions(learner, samples.ham(10, seed=1), ALICE) == ["accept"] * 10
    assert "alice reported 7 messages as spam. That holds for them alone: the shared" in learner.ctl("status")


def test_spam_that_one_user_calls_real_changes_nothing_for_the_others(trained_learner):
    learner, later = trained_learner, samples.spam(10, seed=9)
    before = [learner.decide(raw, ZOE).log_odds for raw in later]
    for seed in (1, 2):
        report(learner, ALICE, "ham", samples.spam(7, seed=seed))
        learner.train()
    assert [learner.decide(raw, ZOE).log_odds for raw in later] == pytest.approx(before, abs=0.01)
    assert learner.decide(samples.spam(7, seed=1)[0], ALICE).verdict == "ham"


@pytest.mark.parametrize(
    ("reporters", "shared"),
    [((ALICE, BOB, CAROL), True), ((ALICE,) * 3, False), (("alice", ALICE, BOB), False)],
)
def test_three_users_bear_each_other_out_but_not_two_under_three_names(trained_learner, reporters, shared):
    learner, later = trained_learner, [new_spam(number) for number in range(100, 110)]
    assert actions(learner, later, ZOE) == ["accept"] * 10
    for number, user in enumerate(reporters):
        report(learner, user, "spam", map(new_spam, range(number, 30, 3)))
    learner.train()
    assert actions(learner, later, ZOE).count("accept") == (0 if shared else 10)


def test_real_mail_that_new_reports_would_get_tagged_is_learned_but_not_spam_that_a_fourth_keeps(
    trained_learner,
):
    def letter(number):
        words = " ".join(
            random.Random(number).choices([*FOREIGN[:7], *"salve amice vale frater".split()], k=40)
        )
        return samples.message(f"Epistula {number}", words, f"x@{number}.example")

    learner = trained_learner
    for number, user in enumerate((ALICE, BOB, CAROL)):
        report(learner, user, "spam", map(new_spam, range(number, 30, 3)))
    keeps(learner, "dave", [delivered(letter(number), "ham") for number in range(200, 212)])
    report(learner, "erin", "ham", map(new_spam, range(50, 62)))
    learner.train()
    assert [learner.reasons(raw) for raw in (letter(200), new_spam(50))] == [["shared"], ["unsupported"]]
    assert [learner.decide(raw, ZOE).verdict for raw in (letter(300), new_spam(100))] == ["ham", "spam"]


def test_one_report_that_the_model_agrees_with_does_not_get_a_users_other_reports_shared(trained_learner):
    loud = samples.spam(1, seed=5)[0].replace(
        b"\nSubject:", b"\nList-Id: <orchards.lists.example>\nSubject:", 1
    )
    report(trained_learner, ALICE, "spam", [loud, samples.spam(1, seed=6)[0], *map(post, range(7))])
    trained_learner.train()
    assert [trained_learner.reasons(raw) for raw in (loud, samples.spam(1, seed=6)[0])] == [
        ["unsupported"],
        ["shared"],
    ]


def test_the_admin_can_share_one_users_reports(trained_learner):
    learner = trained_learner
    report(learner, ALICE, "spam", map(new_spam, range(20)))
    learner.train()
    assert learner.ctl("labels", "share", "--user", "alice").startswith("Shared 20 labels")
    learner.train()
    assert learner.decide(new_spam(100), ZOE).verdict == "spam"
    assert "not shared" not in learner.ctl("status")


@pytest.mark.parametrize("has_company", [False, True])
def test_the_only_user_of_a_site_needs_nobody_to_bear_them_out(learner, has_company):
    report(learner, ALICE, "ham", samples.ham(60))
    report(learner, ALICE, "spam", samples.spam(60))
    learner.train()
    if has_company:
        keeps(learner, "bob", [])
    report(learner, ALICE, "spam", map(post, range(7)))
    learner.train()
    assert learner.reasons(post(0)) == ["unsupported" if has_company else "shared"]


def test_a_first_model_weighs_a_users_labels_against_the_admins(learner):
    report(learner, ALICE, "spam", map(post, range(7)))
    learner.train(samples.ham(60), samples.spam(60))
    assert [learner.decide(post(50), user).verdict for user in (ALICE, ZOE)] == ["spam", "ham"]


def test_mail_left_in_an_inbox_is_learned_only_if_it_is_surely_real_or_from_a_correspondent(trained_learner):
    learner, mail = trained_learner, [new_spam(1), samples.ham(1, seed=4)[0], newsletter(1)]
    keeps(learner, "alice", [delivered(raw, "ham") for raw in mail])
    learner.train()
    assert [learner.reasons(raw) for raw in mail] == [["doubtful"], ["shared"], ["doubtful"]]
    record_outgoing(learner.config, [key_of("address", "bulletin@allotments.example")], time.time())
    learner.train()
    assert [learner.reasons(raw) for raw in mail] == [["doubtful"], ["shared"], ["shared"]]


def test_what_a_user_who_junks_missed_spam_leaves_in_the_inbox_is_real(trained_learner):
    learner = trained_learner
    keeps(learner, "alice", [delivered(newsletter(1), "ham")])
    keeps(learner, "bob", [delivered(newsletter(2), "ham")])
    report(learner, ALICE, "spam", map(new_spam, range(3)))
    report(learner, BOB, "spam", [new_spam(4)])
    learner.train()
    assert [learner.reasons(newsletter(number)) for number in (1, 2)] == [["shared"], ["doubtful"]]


def test_spam_that_the_sender_checks_tagged_helps_to_build_the_first_model(learner):
    junk = samples.write_maildir(
        learner.folder / "Junk",
        [delivered(raw, "spam").replace(b"model=0001", b"model=none") for raw in samples.spam(20)],
    )
    learner.site.configure(training={"spam": [junk]})
    with pytest.raises(DataError, match="add 20 more spam"):
        learner.train(samples.ham(20))
    assert learner.train(days_later=4).run.outcome == "activated"


def test_the_first_few_labels_move_the_weights_of_the_sender_checks(learner, monkeypatch):
    seen = Evidence(("rdns_generic",), "192.0.2.1")
    monkeypatch.setattr(events, "evidence_from_trace", lambda *_: seen)
    scores = [learner.decide(newsletter(0), evidence=seen).log_odds]
    for seed in (1, 2):
        with pytest.raises(DataError):
            learner.train(samples.ham(2, seed=seed))
        scores.append(learner.decide(newsletter(0), evidence=seen).log_odds)
    assert scores[0] > scores[1] > scores[2] > scores[0] - 2


def test_stored_mail_is_read_again_when_its_trace_comes_to_be_trusted(trained_learner):
    learner = trained_learner
    folder = learner.saved([b"Authentication-Results: mx.example.org; spf=fail\n" + new_spam(1)])
    learner.train(spam=folder)
    learner.site.configure(trusted_authserv_ids=["mx.example.org"])
    assert learner.train(spam=folder).run.outcome == "activated"
    seen = [mail.example.evidence.signals for mail in stored_mail(learner.config, time.time())]
    assert sum("spf_fail" in signals for signals in seen) == 1


def of_today(raw):
    """With the many fields that no mail of the model's time had."""
    fields = "".join(f"X-Relay-{name}: checked {name} by gateway\n" for name in TOPICS)
    return fields.encode() + raw


@pytest.mark.parametrize("has_stand_ins", [True, False])
def test_reports_do_not_teach_that_all_mail_of_their_time_is_spam(learner, monkeypatch, has_stand_ins):
    if not has_stand_ins:
        monkeypatch.setattr(run, "stand_ins", lambda *_: [])
    long_ago = b"Received: by mx.example.org; 1 Mar 2020 10:00 +0000\n"
    ham, spam = ([long_ago + raw for raw in mail(100)] for mail in (samples.ham, samples.spam))
    learner.train(ham, [*spam, *(of_today(new_spam(number)) for number in range(30))])
    assert learner.models.load_active().manifest.ham == 100
    assert "accept" not in actions(learner, [of_today(new_spam(number)) for number in range(100, 110)], ZOE)
    real = actions(learner, [of_today(newsletter(number)) for number in range(5)], ZOE)
    assert (real == ["accept"] * 5) == has_stand_ins


def test_spam_that_others_report_is_not_learned_from_an_inbox_however_real_it_looks(trained_learner):
    def chatty(number):
        text = samples.ham(1, seed=2000 + number)[0]
        return of_today(text) + " ".join(TOPICS).encode()

    learner, real = trained_learner, samples.ham(1, seed=4)[0]
    assert learner.decide(chatty(99), ZOE).log_odds < -SURE
    for number, user in enumerate((ALICE, BOB, CAROL)):
        report(learner, user, "spam", map(chatty, range(number, 30, 3)))
    keeps(learner, "dave", [delivered(chatty(99), "ham")])
    keeps(learner, "erin", [delivered(real, "ham")])
    learner.train()
    assert [learner.reasons(raw) for raw in (chatty(0), chatty(99), real)] == [
        ["shared"],
        ["doubtful"],
        ["shared"],
    ]


@pytest.mark.parametrize(
    ("log_odds", "is_vouched", "shared"), [(-5, False, False), (-8, False, True), (-5, True, True)]
)
def test_odds_of_99_are_too_little_for_mail_that_nobody_vouches_for(log_odds, is_vouched, shared):
    event = LabelEvent(b"", "ham", Authority.KEPT, ALICE, "folder", 0, 0)
    mail = ScoredMail(extract(newsletter(1)).features.tokens, False, log_odds, 0)
    assert bool(borne_out([Claim(event, ALICE, mail, is_vouched)], [], [], is_alone=False)) == shared
