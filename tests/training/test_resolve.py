"""What a label counts for. A report helps everyone unless others want such mail, and silence is no label."""

import random
import time
from email.utils import formatdate

import pytest

from harness import samples
from spamd.config.fields import DAY
from spamd.engine import Engine
from spamd.errors import DataError
from spamd.learning import events
from spamd.learning.outgoing import record_outgoing
from spamd.odds import SURE
from spamd.sender.evidence import Evidence
from spamd.store.history import key_of
from spamd.training.examples import stored_mail
from tests.learning.learner import delivered, newsletter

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


def keeps(learner, user, mail, folder="Maildir"):
    place = samples.write_maildir(learner.folder / "home" / user / folder, [])
    for raw in mail:
        (place / f"cur/{time.time_ns()}.host:2,S").write_bytes(raw)
    maildirs = learner.folder / "home/*/Maildir"
    learner.site.configure(training={"ham": [maildirs], "spam": [maildirs / ".Junk"]})


def junks(learner, user, mail):
    keeps(learner, user, [])
    keeps(learner, user, mail, "Maildir/.Junk")


def passed(raw, days_ago=0):
    """As we delivered it to an inbox."""
    received = f"Received: by mx.example.org; {formatdate(time.time() - days_ago * DAY)}\n"
    return received.encode() + delivered(raw, "ham")


def on_the_list(raw):
    return f"List-Id: {LIST_HEADERS['List-Id']}\n".encode() + raw


def of_today(raw):
    """With the many fields that no mail of the model's time had."""
    fields = "".join(f"X-Relay-{name}: checked {name} by gateway\n" for name in TOPICS)
    return fields.encode() + raw


@pytest.mark.parametrize("others_keep_it", [False, True])
def test_a_list_that_one_user_junks_is_tagged_for_that_user_alone(trained_learner, others_keep_it):
    learner, later = trained_learner, [post(number) for number in range(50, 60)]
    if others_keep_it:
        learner.train(ham=[post(number) for number in range(100, 130)])
    report(learner, "alice", "spam", map(post, range(7)))
    learner.train()
    report(learner, "alice", "spam", samples.spam(60, seed=3))
    learner.train(days_later=200)  # Neither time nor later reports end it.
    for profile in ("aggressive", "cautious", "average"):
        learner.site.configure(profile=profile, policy={"stale_after_days": 1000})
        assert actions(learner, later, ALICE) == ["tag"] * 10
    assert actions(learner, later, ZOE) == ["accept"] * 10
    assert actions(learner, samples.ham(10, seed=1), ALICE) == ["accept"] * 10
    assert "alice reported 7 messages as spam. That holds for them alone" in learner.ctl("status")
    report(learner, "alice", "ham", [post(20)])
    assert actions(learner, later, ALICE) == ["accept"] * 10
    learner.train(days_later=201)
    assert actions(learner, later, ALICE) == ["accept"] * 10


def test_a_list_is_not_muted_for_a_reader_whose_latest_posts_were_spam(trained_learner):
    learner = trained_learner
    keeps(learner, "alice", [passed(post(number), days_ago=0.5) for number in range(10, 20)])
    keeps(learner, "bob", [])
    junks(learner, "alice", [passed(post(number)) for number in range(3)])
    learner.train()
    assert "muted list" not in learner.reasons(post(0))


def test_spam_on_a_list_that_its_reporter_goes_on_reading_is_learned_for_everyone(trained_learner):
    learner, spam = trained_learner, [on_the_list(new_spam(number)) for number in range(20)]
    junks(learner, "alice", [passed(raw, days_ago=1) for raw in spam])
    keeps(learner, "alice", [passed(post(number)) for number in range(30)])
    keeps(learner, "bob", [passed(post(number)) for number in range(30)])
    learner.train()
    assert learner.reasons(spam[0]) == ["shared"]
    for user in (ALICE, ZOE):
        assert [learner.decide(raw, user).verdict for raw in (post(99), on_the_list(new_spam(99)))] == [
            "ham",
            "spam",
        ]


@pytest.mark.parametrize(
    ("reporters", "has_reader", "shared"),
    [
        ((ALICE, BOB, CAROL), False, True),
        (("info@a.example", "info@b.example", "info@c.example"), False, True),
        (("alice", ALICE, BOB), False, False),
        ((ALICE, BOB, CAROL), True, False),
    ],
)
def test_three_people_share_their_reports_of_a_list_that_nobody_reads(
    trained_learner, reporters, has_reader, shared
):
    learner = trained_learner
    keeps(learner, "dave", [passed(post(number)) for number in range(3 * has_reader)])
    for number, user in enumerate(reporters):
        report(learner, user, "spam", [on_the_list(new_spam(each)) for each in range(number, 30, 3)])
    learner.train()
    assert (learner.reasons(on_the_list(new_spam(0))) == ["shared"]) == shared


def test_one_users_reports_help_everyone_at_the_next_run(trained_learner):
    learner, later = trained_learner, [new_spam(number) for number in range(100, 110)]
    keeps(learner, "bob", [])
    assert actions(learner, later, ZOE) == ["accept"] * 10
    report(learner, ALICE, "spam", map(new_spam, range(30)))
    learner.train()
    assert "accept" not in actions(learner, later, ZOE)


@pytest.mark.parametrize(("days", "reason"), [((9, 6, 3), "unsupported"), ((3, 3, 3), "shared")])
def test_a_report_takes_from_nobody_a_sender_that_they_have_long_received(trained_learner, days, reason):
    learner = trained_learner
    keeps(learner, "bob", [passed(newsletter(number), ago) for number, ago in enumerate(days)])
    junks(learner, "alice", [passed(newsletter(10))])
    learner.train()
    assert learner.reasons(newsletter(10)) == [reason]
    assert learner.decide(newsletter(11), ALICE).verdict == "spam"
    assert reason == "shared" or learner.decide(newsletter(11), BOB).verdict == "ham"


def test_spam_that_one_user_calls_real_changes_nothing_for_the_others(trained_learner):
    learner, later = trained_learner, samples.spam(10, seed=9)
    before = [learner.decide(raw, ZOE).log_odds for raw in later]
    for seed in (1, 2):
        report(learner, ALICE, "ham", samples.spam(7, seed=seed))
        learner.train()
    assert [learner.decide(raw, ZOE).log_odds for raw in later] == pytest.approx(before, abs=0.01)
    assert learner.decide(samples.spam(7, seed=1)[0], ALICE).verdict == "ham"


def test_a_rescue_is_shared_unless_it_is_plain_spam_that_nobody_else_has_rescued(trained_learner):
    learner, loud = trained_learner, samples.spam(1, seed=1)[0]
    report(learner, ALICE, "ham", [loud, newsletter(1)])
    learner.train()
    assert [learner.reasons(raw) for raw in (loud, newsletter(1))] == [["unsupported"], ["shared"]]
    report(learner, BOB, "ham", [loud + b"Once more.\n"])
    learner.train()
    assert learner.reasons(loud) == ["shared"]


def test_the_admin_can_share_one_users_reports_and_take_that_back(trained_learner):
    learner, later = trained_learner, on_the_list(new_spam(100))
    report(learner, ALICE, "spam", [on_the_list(new_spam(number)) for number in range(20)])
    learner.train()
    assert learner.ctl("labels", "share", "--user", "alice").startswith("Shared 20 labels")
    learner.train()
    assert learner.decide(later, ZOE).verdict == "spam"
    assert "not shared" not in learner.ctl("status")
    assert learner.ctl("labels", "unshare", "--user", "alice").startswith("Unshared 20 labels")
    assert learner.train().run.outcome == "activated"
    assert learner.decide(later, ZOE).verdict == "ham"


@pytest.mark.parametrize("has_company", [False, True])
def test_the_only_user_of_a_site_can_take_nothing_from_others(learner, has_company):
    report(learner, ALICE, "ham", samples.ham(60))
    report(learner, ALICE, "spam", samples.spam(60))
    learner.train()
    if has_company:
        keeps(learner, "bob", [])
    report(learner, ALICE, "spam", map(post, range(7)))
    learner.train()
    assert learner.reasons(post(0)) == ["muted list" if has_company else "shared"]


def test_a_first_model_weighs_a_users_labels_against_the_admins(learner):
    report(learner, ALICE, "spam", map(post, range(7)))
    learner.train(samples.ham(60), samples.spam(60))
    assert [learner.decide(post(50), user).verdict for user in (ALICE, ZOE)] == ["spam", "ham"]


def test_mail_left_in_an_inbox_is_presumed_real_only_if_it_is_unlike_the_spam_of_its_time(trained_learner):
    learner, mail = trained_learner, [samples.spam(1, seed=4)[0], samples.ham(1, seed=4)[0], newsletter(1)]
    keeps(learner, "alice", map(passed, mail))
    record_outgoing(learner.config, [("", key_of("address", "bulletin@allotments.example"))], time.time())
    learner.train()
    assert learner.reasons(mail[1]) == ["waiting"]
    junks(learner, "bob", [passed(new_spam(number)) for number in range(10)])
    manifest = learner.models.manifest(learner.train().run.version)
    assert [learner.reasons(raw) for raw in mail] == [["doubtful"], ["presumed"], ["vouched"]]
    assert (manifest.ham, manifest.holdout[0].ham) == (152, 151)


def test_where_nobody_reports_spam_nothing_is_learned_from_what_lies_in_folders(learner):
    keeps(learner, "alice", map(passed, [*samples.ham(40), *map(new_spam, range(40))]))
    junks(learner, "alice", [delivered(raw, "spam").replace(b"=0001", b"=none") for raw in samples.spam(40)])
    with pytest.raises(DataError, match=r"add 20 more real messages .* and 20 more spam"):
        learner.train(days_later=4)
    status = learner.site.ctl("status", check=False).stdout
    assert "No user has ever used Junk" in status
    assert "ask your users to move spam to Junk" in status
    assert "failed" not in status


def test_the_inbox_of_a_user_who_sorts_is_real_from_the_time_that_they_began(trained_learner):
    learner = trained_learner
    letters = [
        samples.message(f"Letter {n}", " ".join(TOPICS[n::3]), f"pal@{n}.example") for n in range(10, 13)
    ]
    keeps(learner, "alice", [passed(letters[0]), passed(letters[1], days_ago=5)])
    keeps(learner, "bob", [passed(letters[2])])
    for user in ("carol", "dave", "erin"):
        keeps(learner, user, [])
    junks(learner, "alice", [passed(new_spam(number)) for number in range(3)])
    junks(learner, "bob", [passed(new_spam(4))])
    learner.train()
    assert [learner.reasons(raw) == ["vouched"] for raw in letters] == [True, False, False]
    assert "Only 2 of 5 users have ever used Junk, 1 of them as a habit." in learner.ctl("status")


def test_plain_spam_that_a_user_who_sorts_has_overlooked_is_not_real(trained_learner):
    learner, mail = trained_learner, [new_spam(99), samples.ham(1, seed=4)[0]]
    keeps(learner, "alice", map(passed, mail))
    junks(learner, "alice", [passed(new_spam(number)) for number in range(60)])
    learner.train()
    assert [learner.reasons(raw) for raw in mail] == [["doubtful"], ["vouched"]]


def test_older_reports_do_not_vouch_for_spam_that_hides_in_an_inbox(trained_learner):
    learner, hidden = trained_learner, [new_spam(number) for number in range(100)]
    keeps(learner, "dave", map(passed, hidden))
    junks(learner, "alice", [passed(new_spam(number)) for number in range(100, 110)])
    learner.train()
    assert sum(learner.reasons(raw) == ["presumed"] for raw in hidden) < 25


def test_what_another_filter_put_in_junk_is_learned_but_shows_no_habit_and_tests_nothing(learner):
    keeps(learner, "alice", samples.ham(60))
    keeps(learner, "bob", [])
    junks(learner, "alice", [b"X-Spam-Flag: YES\n" + raw for raw in samples.spam(60)])
    manifest = learner.models.manifest(learner.train().run.version)
    assert (manifest.spam, manifest.tested_ham, manifest.holdout[0].spam) == (60, 0, 0)
    assert manifest.ham > 50
    assert "No user has ever used Junk" in learner.ctl("status")


def test_a_campaign_that_most_users_leave_in_their_inboxes_is_caught_for_all(trained_learner):
    def copy(number):
        text = f"Dear user{number}, " + " ".join(random.Random(0).choices([*TOPICS, *FOREIGN], k=80))
        return samples.message(
            "Your parcel", text, f"post@parcel{number}.example", f"user{number}@example.org"
        )

    learner = trained_learner
    for number in range(30):
        (junks if number < 5 else keeps)(learner, f"user{number}", [passed(copy(number))])
    learner.learn("spam", copy(0))
    learner.train()
    assert {reason for number in range(5, 30) for reason in learner.reasons(copy(number))} == {"doubtful"}
    assert "accept" not in actions(learner, map(copy, range(30, 40)), ZOE)


def test_spam_that_others_report_is_not_learned_from_an_inbox_however_real_it_looks(trained_learner):
    def chatty(number):
        text = samples.ham(1, seed=2000 + number)[0].partition(b"\n\n")[2].decode()
        return of_today(samples.message("Hello", f"{text} {' '.join(TOPICS)}", f"x@{number}.example"))

    learner, real = trained_learner, samples.ham(1, seed=4)[0]
    assert learner.decide(chatty(99), ZOE).log_odds < 0
    report(learner, ALICE, "spam", map(chatty, range(30)))
    keeps(learner, "dave", [passed(chatty(99)), passed(real)])
    learner.train()
    assert [learner.reasons(raw) for raw in (chatty(0), chatty(99), real)] == [
        ["shared"],
        ["doubtful"],
        ["presumed"],
    ]


def test_a_poisoned_model_gives_way_to_right_labels(trained_learner):
    learner, poison = trained_learner, [new_spam(number) for number in range(200)]
    keeps(learner, "dave", map(passed, poison))
    with pytest.MonkeyPatch.context() as older:
        # Earlier releases learned all that lay in an inbox.
        older.setattr("spamd.training.habits.Habits.is_from_correspondent", lambda *_: True)
        learner.train()
    assert learner.decide(new_spam(999), ZOE).log_odds < -SURE
    junks(learner, "alice", [passed(new_spam(number)) for number in range(200, 400)])
    summary = learner.train()
    assert (summary.run.outcome, summary.pending) == ("activated", [])
    assert learner.decide(new_spam(999), ZOE).verdict == "spam"


def test_a_model_whose_labels_no_longer_count_gives_way_to_the_shipped_weights(trained_learner):
    learner, mail = trained_learner, samples.spam(3, seed=8)
    learner.ctl("labels", "undo", "--source", "train")
    assert "is the shipped weights again" in learner.site.run("spamd-train").stdout
    shipped = [Engine(learner.config, None).decide(raw).log_odds for raw in mail]
    assert [learner.decide(raw).log_odds for raw in mail] == pytest.approx(shipped)
    with pytest.raises(DataError, match="add 19 more real"):
        learner.train(samples.ham(1, seed=1))
    assert learner.train(samples.ham(30, seed=1), samples.spam(30, seed=1)).run.outcome == "activated"


def test_a_runs_counts_add_up_to_its_models(trained_learner):
    learner = trained_learner
    keeps(learner, "alice", map(passed, samples.ham(10, seed=4)))
    junks(learner, "alice", [passed(new_spam(number)) for number in range(10)])
    keeps(learner, "bob", map(passed, [*samples.ham(5, seed=5), new_spam(0), samples.spam(1, seed=5)[0]]))
    lines = learner.site.run("spamd-train").stdout.splitlines()[1:]
    assert lines[:2] == ["17 found in folders, where nobody had moved them", "10 learned as spam"]
    assert lines[2].endswith(": 165 real messages and 160 spam")
    assert lines[3:6] == [
        "  real: 150 labelled, 10 vouched for, 5 presumed",
        "  spam: 160 labelled",
        "  not learned: 1 in doubt",
    ]


@pytest.mark.parametrize("is_trained", [False, True])
def test_a_junked_forgery_does_not_get_the_real_senders_mail_tagged(trained_learner, monkeypatch, is_trained):
    learner, bank = trained_learner, "alerts@bank.example"
    proven = Evidence(("spf_pass", "dmarc_pass"), "192.0.2.1", from_authenticated=True)
    forged = Evidence(("dkim_none",), "203.0.113.9", from_unauthenticated=True)
    monkeypatch.setattr(events, "evidence_from_trace", lambda *_: forged)
    report(learner, ALICE, "spam", [newsletter(1, bank)])
    if is_trained:
        learner.train()
    decisions = [learner.decide(newsletter(2, bank), evidence=seen) for seen in (proven, forged)]
    assert ["CORRECTED_SPAM" in each.reasons for each in decisions] == [False, True]
    assert learner.decide(samples.message("Statement", sender=bank), evidence=proven).verdict == "ham"


def test_stored_mail_is_read_again_when_its_trace_comes_to_be_trusted(trained_learner):
    learner = trained_learner
    folder = learner.saved([b"Authentication-Results: mx.example.org; spf=fail\n" + new_spam(1)])
    learner.train(spam=folder)
    learner.site.configure(trusted_authserv_ids=["mx.example.org"])
    assert learner.train(spam=folder).run.outcome == "activated"
    seen = [mail.evidence.signals for mail in stored_mail(learner.config, time.time())]
    assert sum("spf_fail" in signals for signals in seen) == 1


def test_reports_do_not_teach_that_all_mail_of_their_time_is_spam(learner):
    long_ago = b"Received: by mx.example.org; 1 Mar 2020 10:00 +0000\n"
    ham, spam = ([long_ago + raw for raw in mail(100)] for mail in (samples.ham, samples.spam))
    learner.train(ham, [*spam, *(of_today(new_spam(number)) for number in range(30))])
    assert "accept" not in actions(learner, [of_today(new_spam(number)) for number in range(100, 110)], ZOE)
    assert actions(learner, [of_today(newsletter(number)) for number in range(5)], ZOE) == ["accept"] * 5
