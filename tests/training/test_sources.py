import io
import os
import shutil
import time
from email.utils import formatdate

import pytest

from harness import samples
from spamd.admin.health.installation import check_folders
from spamd.errors import DataError, NoInputError, UsageError
from spamd.learning.events import record_review
from spamd.quarantine.maildir import Quarantine, Record
from spamd.quarantine.own_mail import body_of, own_mail
from spamd.quarantine.spool import Holder
from spamd.quarantine.states import State
from spamd.store.database import reading
from spamd.store.events import CORRECTIONS_PER_USER, list_batches, recent_corrections
from spamd.training.examples import mailbox_mail, stored_mail
from tests.learning.learner import delivered, newsletter

MAIL = newsletter(1)
# Real mail of the kind that the model knows.
PLAIN = samples.ham(1, seed=4)[0]


@pytest.fixture
def users(trained_learner):
    """A site that learns from its users' Maildirs."""
    maildirs = trained_learner.folder / "home/*/Maildir"
    (trained_learner.folder / "home").mkdir()
    folders = {"ham": [maildirs], "spam": [maildirs / ".Junk"], "sent": [maildirs / ".Sent"]}
    trained_learner.site.configure(training=folders)
    return trained_learner


def put(learner, place, raw, flags="S"):
    user, _, subfolder = place.partition("/")
    maildir = samples.write_maildir(learner.folder / "home" / user / "Maildir", [])
    file = samples.write_maildir(maildir / subfolder, []) / f"cur/{time.time_ns()}.host:2,{flags}"
    file.write_bytes(raw)
    return file


def move(learner, file, place):
    target = put(learner, place, b"")
    return file.replace(target)


def hold(learner, number, raw, log_odds=9.0):
    record = Record(f"{number:x}", time.time(), "quarantine", "", ("alice@example.org",), log_odds=log_odds)
    Holder(learner.config).hold(record, io.BytesIO(raw))


def test_twenty_of_each_make_a_model_and_fewer_say_what_is_missing(learner):
    with pytest.raises(DataError, match="add 20 more real messages"):
        learner.train(spam=samples.spam(20))
    with pytest.raises(DataError, match="add 1 more real message"):
        learner.train(ham=samples.ham(19))
    assert learner.models.versions() == []
    assert learner.train(ham=samples.ham(1, seed=1)).run.outcome == "activated"


def test_a_mistyped_or_doubled_path_creates_nothing(learner):
    ham = learner.saved(samples.ham(20))
    with pytest.raises(NoInputError, match="typo"):
        learner.train(ham, learner.folder / "typo")
    with pytest.raises(UsageError, match="both"):
        learner.train(ham, ham)
    assert not learner.site.state_dir.exists()


def test_a_run_reads_only_new_mail(users):
    folder, mbox = users.saved(samples.ham(5, seed=1)), users.folder / "spam.mbox"
    entries = [b"From - Mon Jan  5 10:00:00 2026\n" + raw + b"\n" for raw in samples.spam(4, seed=1)]
    mbox.write_bytes(b"".join(entries[:3]))
    file = put(users, "alice", MAIL)
    users.train(folder, mbox)
    assert users.messages_read == 9

    file.rename(f"{file}R")
    mbox.write_bytes(b"".join(entries[1:]))
    samples.write_folder(folder, samples.ham(1, seed=2))
    users.train(folder, mbox)
    assert users.messages_read == 2
    assert users.counts() == (157, 154, 0)


def test_a_label_follows_the_users_moves_and_outlives_deletion(users):
    file = put(users, "alice", delivered(MAIL, "ham"))
    for place, label in (("alice/.Junk", "spam"), ("alice", "ham"), ("alice/.Junk", "spam")):
        file = move(users, file, place)
        users.train()
        assert users.label(MAIL) == label
    move(users, file, "alice/.Trash").unlink()
    assert users.train().run.outcome == "unchanged"
    assert users.label(MAIL) == "spam"


def test_a_copy_that_merely_lies_in_an_inbox_overrules_no_correction(users):
    users.learn("spam", MAIL, "--user", "alice")
    put(users, "bob", delivered(MAIL, "ham"))
    users.train()
    assert users.label(MAIL) == "spam"


def test_a_move_that_the_run_finds_late_does_not_overrule_a_later_correction(users):
    put(users, "alice/.Junk", delivered(MAIL, "ham"))
    users.learn("ham", MAIL)
    users.train()
    assert users.label(MAIL) == "ham"


def test_unread_mail_in_an_inbox_is_not_taken_at_face_value(users):
    tagged = newsletter(2)
    for raw in samples.spam(10, seed=4):
        put(users, "bob/.Junk", delivered(raw, "ham"))
    users.train()
    put(users, "alice", delivered(PLAIN, "ham"), flags="")
    file = put(users, "alice", delivered(tagged, "spam"), flags="")
    assert users.train().run.outcome == "unchanged"
    users.train(days_later=4)
    assert (users.reasons(PLAIN), users.reasons(tagged)) == (["presumed"], ["waiting"])
    assert users.models.manifest(users.models.active()).ham == 151
    file.rename(f"{file}S")
    users.train(days_later=4)
    assert users.label(tagged) == "ham"


@pytest.mark.parametrize(("in_junk", "opened", "corrections"), [(0, 2, 2), (0, 8, 0), (20, 8, 8)])
def test_opened_spam_is_no_correction_where_no_rule_files_it_into_junk(users, in_junk, opened, corrections):
    for raw in samples.spam(in_junk, seed=7):
        put(users, "alice/.Junk", delivered(raw, "spam"))
    mail = [newsletter(number) for number in range(opened)]
    for raw in mail:
        put(users, "alice", delivered(raw, "spam"))
    users.train()
    assert [users.label(raw) for raw in mail].count("ham") == corrections
    assert ("CORRECTED_HAM" in users.decide(newsletter(20)).reasons) == bool(corrections)


def test_autolearn_trains_lightly_after_the_grace_period_and_is_never_truth(users):
    junked, held = samples.spam(2, seed=1)
    put(users, "alice/.Junk", delivered(junked, "spam"))
    hold(users, 1, held)
    hold(users, 2, MAIL, log_odds=-5.0)
    assert users.train().run.outcome == "unchanged"
    assert [users.reasons(raw) for raw in (junked, held, MAIL)] == [["waiting"], ["waiting"], []]
    manifest = users.models.manifest(users.train(days_later=4).run.version)
    assert (manifest.spam, manifest.holdout[0].spam) == (152, 150)


def test_another_filters_tag_is_not_our_opinion(users):
    put(users, "alice/.Junk", b"X-Spam-Status: Yes, score=9.1 required=5.0 tests=A autolearn=no\n" + MAIL)
    users.train()
    assert users.label(MAIL) == "spam"


def test_reviews_in_the_quarantine_are_labels(users):
    quarantine = Quarantine(users.config)
    for number, state in enumerate((State.confirmed, State.released)):
        hold(users, number, newsletter(number))
        users.train()
        quarantine.move(quarantine.find(str(number)), state)
    users.train()
    assert (users.label(newsletter(0)), users.label(newsletter(1))) == ("spam", "ham")


def test_junk_and_trash_under_real_mail_are_not_learned_as_ham(users):
    users.site.configure(training={"ham": [users.folder / "home/*/Maildir/.*"], "spam": []})
    for number, place in enumerate(
        ("alice/.Junk", "alice/.INBOX.Trash", "alice/.Sent Items", "alice/.Archive")
    ):
        put(users, place, newsletter(number))
    profile = users.saved([newsletter(4)])
    (profile / "Junk").write_bytes(newsletter(5))
    users.train(ham=profile)
    assert [users.label(newsletter(number)) for number in range(6)] == [None] * 3 + ["ham"] * 2 + [None]


def test_wildcards_name_the_user(users):
    samples.write_maildir(users.folder / "vmail/example.org/Bob/.Junk", [newsletter(1)])
    put(users, "alice", newsletter(2))
    users.site.configure(training={"spam": [users.folder / "vmail/*/*/.Junk"]})
    users.train()
    with reading(users.site.state_dir) as db:
        assert [batch.user for batch in list_batches(db)] == ["", "alice", "bob@example.org"]


@pytest.mark.parametrize("link", ["Maildir", "Maildir/.Junk", "Maildir/.Junk/cur", "Maildir/.Junk/cur/file"])
def test_no_link_in_a_users_folders_is_followed(users, link):
    samples.write_maildir(users.folder / "private/Maildir/.Junk", [])
    (users.folder / "private/Maildir/.Junk/cur/file").write_bytes(MAIL)
    put(users, "bob/.Junk", newsletter(2))
    place = samples.write_maildir(users.folder / "home/alice/Maildir/.Junk", []).parents[1] / link
    shutil.rmtree(place, ignore_errors=True)
    place.symlink_to(users.folder / "private" / link)
    users.train()
    assert (users.label(MAIL), users.label(newsletter(2))) == (None, "spam")
    assert f"{place}: a symbolic link, which is not followed" in users.problems


def test_a_users_link_is_not_followed_in_a_path_with_no_wildcard_either(users, as_root):
    link = users.folder / "Junk"
    link.symlink_to(samples.write_maildir(users.folder / "private", [MAIL]))
    os.lchown(link, 65534, 65534)
    users.site.configure(training={"spam": [link]})
    assert users.train().intake.missing_paths == 1
    assert users.label(MAIL) is None


def dated(day, sender, **headers):
    return samples.message(
        f"Day {day}", "Hello", sender, headers={"Received": f"by mx; {day} Jan 2020 12:00 +0000", **headers}
    )


def test_history_is_as_of_each_messages_arrival(users):
    sent = {"Date": "10 Jan 2020 12:00 +0000", "Message-ID": "<ours@example.org>"}
    put(users, "alice/.Sent", samples.message(sender="alice@example.org", to="pal@pal.example", headers=sent))
    ham = users.saved([dated(day, "pal@pal.example", References="<ours@example.org>") for day in (15, 5)])
    spam = users.saved([dated(day, "pest@pest.example") for day in (16, 6)])
    users.train(ham, spam)
    for mail in (
        stored_mail(users.config, time.time())[:4],
        mailbox_mail(users.config, [ham], [spam], print),
    ):
        known = [{name for name, value in each.history._asdict().items() if value} for each in mail]
        assert known == [set(), set(), {"prior_corr", "reply_to_us"}, {"sender_spam", "domain_spam"}]
        # The fit needs the times too, to find spam that has no real mail of its own time.
        assert [time.gmtime(each.arrived).tm_mday for each in mail] == [5, 6, 15, 16]


def test_what_a_hijacked_login_left_in_sent_earns_no_trust(users):
    def sent(to, days_ago):
        written = {"Date": formatdate(time.time() - days_ago * 86400)}
        put(users, "alice/.Sent", samples.message(sender="alice@example.org", to=to, headers=written))

    def trusted():
        users.train()
        names = ("old", "early", "late", "thawed")
        signals = {name: users.decide(samples.message(sender=f"{name}@x.example")).signals for name in names}
        return [name for name in names if "PRIOR_CORR" in signals[name]]

    users.ctl("user", "freeze", "alice")
    users.ctl("user", "thaw", "alice")
    sent("thawed@x.example", 1)
    sent("old@x.example", 9)
    sent("early@x.example", -1)
    assert trusted() == ["old", "early"]

    users.ctl("user", "freeze", "alice")
    sent("late@x.example", 0)
    assert trusted() == ["old"]


def test_swapped_folders_are_pending_review_though_no_one_user_has_many(users):
    users.site.configure(
        training={"ham": [users.folder / "home/*/Maildir/.Junk"], "spam": [users.folder / "home/*/Maildir"]}
    )
    for number, (ham, spam) in enumerate(zip(samples.ham(20, seed=1), samples.spam(20, seed=1), strict=True)):
        put(users, f"user{number}", delivered(ham, "ham"))
        put(users, f"user{number}/.Junk", delivered(spam, "spam"))
    summary = users.train()
    assert summary.run.outcome == "set_aside"
    assert len({event.user for event in summary.pending}) == 20
    assert not any(users.label(raw) == "ham" for raw in samples.spam(20, seed=1))


@pytest.mark.parametrize("inner_is_spam", [True, False])
@pytest.mark.parametrize("inner_is_a_file", [True, False])
def test_a_path_inside_one_of_the_other_class_keeps_its_own(trained_learner, inner_is_spam, inner_is_a_file):
    learner, outer = trained_learner, trained_learner.saved([newsletter(2)])
    inner = samples.write_folder(outer / "sorted", [MAIL])
    inner = next(inner.iterdir()) if inner_is_a_file else inner
    ham, spam = (outer, inner) if inner_is_spam else (inner, outer)
    learner.train(ham, spam)
    assert learner.label(MAIL) == ("spam" if inner_is_spam else "ham") != learner.label(newsletter(2))
    learner.train(ham, spam)
    assert learner.messages_read == 0
    assert {each.is_spam for each in mailbox_mail(learner.config, [ham], [spam], print)} == {0, 1}


def test_a_wildcard_for_ham_leaves_out_the_configured_spam_and_sent_folders(users):
    maildirs = users.folder / "home/*/Maildir"
    folders = {"ham": [maildirs / ".*"], "spam": [maildirs / ".Pourriel"], "sent": [maildirs / ".Envoyes"]}
    users.site.configure(training=folders)
    for number, name in enumerate(("Pourriel", "Envoyes", "Archive")):
        put(users, f"alice/.{name}", newsletter(number))
    users.train()
    assert [users.label(newsletter(number)) for number in range(3)] == ["spam", None, "ham"]


def test_our_digest_in_an_inbox_does_not_teach_its_subjects_as_real(users):
    hold(users, 1, samples.spam(1, seed=1)[0])
    digest = own_mail(
        "alice@example.org", "it@example.org", "Held", body_of(["Spam"], None, [], []), time.time()
    )
    inbox = put(users, "alice", digest).parents[1]
    users.train()
    assert users.label(digest) is None
    assert mailbox_mail(users.config, [inbox], [], print) == []
    assert users.learn("spam", digest) == "learned as spam"


def test_saved_mail_that_is_named_like_an_index_file_is_read(trained_learner):
    folder = trained_learner.saved([])
    for number, name in enumerate(("Courier delivery failed.eml", "Dovecot-2.4 is out.EML", "._fork.eml")):
        (folder / name).write_bytes(newsletter(number))
    trained_learner.ctl("learn", "spam", folder)
    assert [trained_learner.label(newsletter(number)) for number in range(3)] == ["spam", "spam", None]


@pytest.mark.parametrize("alone", [False, True])
def test_unread_mail_in_a_spool_is_not_taken_at_face_value_either(users, alone):
    spool, tagged = users.folder / "alice", newsletter(2)
    users.site.configure(training={"ham": [spool]})
    from_line = f"From someone@example.net {time.asctime(time.gmtime())}\n".encode()
    other = b"" if alone else from_line + delivered(PLAIN, "ham") + b"\n"
    spool.write_bytes(other + from_line + delivered(tagged, "spam"))
    users.train()
    assert (users.reasons(PLAIN), users.reasons(tagged)) == ([] if alone else ["waiting"], ["waiting"])
    users.train(days_later=4)
    assert users.reasons(PLAIN) == ([] if alone else ["vouched"])
    spool.write_bytes(other + from_line + b"Status: RO\n" + delivered(tagged, "spam"))
    users.train()
    assert users.label(tagged) == "ham"


def test_paths_that_give_no_mail_are_named(users):
    empty, notes = users.saved([]), users.folder / "notes"
    notes.write_text("Remember the milk\n")
    done = users.site.run("spamd-train", "--ham", empty, "--spam", notes)
    assert done.stderr == f"{notes}: not learned: it has no mail headers\n"
    for path in (empty, *users.config.training.spam):
        assert f"No mail was found in {path}\n" in done.stdout
    assert users.site.run("spamd-train").stdout == ""


def test_a_maildir_file_with_a_from_line_is_read_once_its_name_says_so(users):
    put(users, "alice", b"From someone Mon Jan  5 10:00:00 2026\n" + delivered(MAIL, "spam"))
    users.train()
    assert users.label(MAIL) == "ham"


def test_swapped_folders_leave_no_label_and_no_correction_behind(users):
    maildirs = users.folder / "home/*/Maildir"
    users.site.configure(training={"ham": [maildirs / ".Junk"], "spam": [maildirs]})
    ham, missed = samples.ham(30, seed=1), samples.spam(10, seed=1)
    for raw in ham:
        put(users, "alice", delivered(raw, "ham"))
    for raw in missed:
        put(users, "alice/.Junk", delivered(raw, "ham"))
    assert users.train().run.outcome == "set_aside"
    assert set(map(users.label, missed)) == {None}
    assert {users.decide(raw).verdict for raw in ham} == {"ham"}


def test_mail_that_only_a_list_or_a_correction_tagged_is_not_our_opinion(users):
    put(users, "alice/.Junk", delivered(MAIL, "spam", score=-3.15))
    users.train(days_later=4)
    assert users.reasons(MAIL) == ["doubtful"]


@pytest.mark.parametrize("login", ["alice", "alice@example.org"])
def test_the_run_finds_a_move_out_of_junk_whose_report_was_missed(users, login):
    users.learn("spam", MAIL, "--user", login, "--source", "imap")
    file = put(users, "alice/.Junk", delivered(MAIL, "ham"))
    users.train()
    move(users, file, "alice")
    users.train()
    assert users.label(MAIL) == "ham"


def test_an_undo_finds_a_user_under_the_login_and_the_address(users):
    users.learn("spam", MAIL, "--user", "alice@example.org", "--source", "imap")
    put(users, "alice/.Junk", delivered(MAIL, "ham"))
    put(users, "bob/.Junk", newsletter(2))
    users.train()
    users.ctl("labels", "undo", "--user", "alice@example.org")
    assert (users.label(MAIL), users.label(newsletter(2))) == (None, "spam")


def test_confirming_other_spam_does_not_use_up_a_users_corrections(users):
    record_review(users.config, MAIL, "ham", users=["alice@example.org"])
    for raw in samples.spam(CORRECTIONS_PER_USER, seed=1):
        record_review(users.config, raw, "spam", users=["alice@example.org"])
    with reading(users.site.state_dir) as db:
        assert [each.label for each in recent_corrections(db, ["alice@example.org"])] == ["ham"]


def test_a_move_to_confirmed_takes_back_a_release(users):
    spam, quarantine = samples.spam(1, seed=1)[0], Quarantine(users.config)
    hold(users, 1, spam)
    record_review(users.config, spam, "ham", users=["alice@example.org"])
    assert users.decide(spam).verdict == "ham"
    time.sleep(0.02)  # A file's times are coarser than the clock.
    quarantine.move(quarantine.find("1"), State.confirmed)
    users.train()
    assert users.decide(spam).verdict == "spam"


def test_the_doctor_names_a_pattern_that_matches_no_folder(users):
    put(users, "alice/.Junk", MAIL)
    put(users, "alice", newsletter(2))
    maildirs = users.folder / "home/*/Maildir"
    users.site.configure(training={"spam": [maildirs / ".Junk", maildirs / ".junk"], "sent": []})
    assert [".junk," in finding.text for finding in check_folders(users.config)] == [True]


def test_mail_given_to_a_report_as_both_classes_is_named(learner):
    ham, spam, problems = learner.saved([MAIL]), learner.saved([MAIL]), []
    (mail,) = mailbox_mail(learner.config, [ham], [spam], problems.append)
    assert not mail.is_spam
    assert problems == [f"{next(spam.iterdir())}: also given as ham, and counted as ham"]
