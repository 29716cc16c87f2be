import json
import os
from datetime import date
from email.message import EmailMessage

import pytest

from harness import samples
from spamd.errors import DataError, NoInputError
from tests.learning.learner import delivered, newsletter

MAIL = newsletter(1)


def test_learning_twice_counts_once_and_the_other_class_undoes_it(learner):
    assert learner.learn("spam", MAIL) == "learned as spam"
    assert learner.learn("SPAM", delivered(MAIL, "ham").replace(b"\n", b"\r\n")) == "already known as spam"
    assert learner.counts() == (0, 1, 0)
    assert learner.learn("ham", MAIL) == "learned as ham, undoing an earlier label"
    assert learner.counts() == (1, 0, 0)


def test_spam_that_reuses_a_message_id_is_another_message(learner):
    real, spam = (
        samples.message(body=body, headers={"Message-ID": "<1@example.net>"}) for body in ("Hi", "Buy")
    )
    learner.learn("ham", real)
    learner.learn("spam", spam)
    assert (learner.label(real), learner.label(spam)) == ("ham", "spam")


def test_the_latest_correction_wins_whoever_gave_it(learner):
    for label, user in (("spam", "alice"), ("ham", "bob"), ("spam", "alice")):
        learner.learn(label, MAIL, "--user", user)
        assert learner.label(MAIL) == label


def test_forget_removes_the_label_until_it_is_taught_again(learner):
    assert learner.learn("forget", MAIL) == "had no label to forget"
    learner.learn("spam", MAIL, "--user", "alice")
    learner.learn("spam", MAIL)
    assert learner.learn("forget", MAIL) == "forgotten"
    assert learner.label(MAIL) is None
    assert learner.learn("spam", MAIL) == "learned as spam"


def test_a_user_forgets_only_that_users_own_labels(learner):
    learner.learn("ham", MAIL, "--user", "bob")
    assert learner.learn("forget", MAIL, "--user", "alice") == "had no label to forget"
    learner.learn("spam", MAIL, "--user", "alice")
    assert learner.learn("forget", MAIL, "--user", "alice") == "forgotten"
    assert learner.label(MAIL) == "ham"


def test_gtube_and_plain_text_are_never_learned(learner):
    done = learner.site.ctl("learn", "spam", "-", input="Remember the milk\n", check=False)
    assert (done.returncode, done.stdout) == (os.EX_DATAERR, "-: not learned: it has no mail headers\n")
    assert learner.learn("spam", samples.gtube()) == "not learned: GTUBE is only a test"
    assert learner.counts() == (0, 0, 0)


def test_much_mail_is_summed_up(learner):
    folder = learner.saved(samples.spam(12) + samples.spam(12)[:2])
    assert learner.ctl("learn", "spam", folder) == "12 learned as spam\n2 already known as spam\n"


def test_a_mistyped_path_learns_nothing_and_creates_nothing(learner):
    with pytest.raises(NoInputError, match="typo"):
        learner.ctl("learn", "spam", learner.saved([MAIL]), learner.folder / "typo")
    assert not learner.site.state_dir.exists()


@pytest.mark.parametrize(
    "kind",
    [
        {"maintype": "message", "subtype": "rfc822", "cte": "8bit"},
        {"maintype": "message", "subtype": "rfc822", "cte": "base64"},
        {"maintype": "application", "subtype": "octet-stream", "filename": "Spam.EML"},
    ],
)
def test_forwarded_spam_is_learned_as_the_original(learner, kind):
    wrapper = EmailMessage()
    wrapper["From"] = "alice@example.org"
    wrapper.set_content("These got through.")
    originals = samples.spam(4)
    for raw in originals:
        wrapper.add_attachment(b"PLACEHOLDER" if kind.get("cte") == "8bit" else raw, **kind)
    # The standard library cannot write an enclosed message with 8-bit bytes.
    forwarded = wrapper.as_bytes()
    for raw in originals:
        forwarded = forwarded.replace(b"PLACEHOLDER", raw, 1)
    assert learner.learn("spam", forwarded, "--attached").count("learned as spam") == 4
    assert [learner.label(raw) for raw in originals] == ["spam"] * 4
    assert learner.counts()[1] == 4


def test_a_wrapper_with_nothing_attached_is_not_learned_in_its_place(learner):
    with pytest.raises(DataError, match="no message"):
        learner.learn("spam", MAIL, "--attached")
    assert learner.label(MAIL) is None


@pytest.mark.parametrize(
    "choice", [("--user", "Alice@Example.org"), ("--source", "imap"), ("--night", "pending")], ids=str
)
def test_undoing_restores_the_earlier_label_and_redoing_the_later(trained_learner, choice):
    learner, known = trained_learner, samples.ham(150)[0]
    for raw in (known, MAIL):
        learner.learn("spam", raw, "--user", "alice@example.org", "--source", "imap")
    assert learner.ctl("labels", "undo", *choice).startswith("Undid 2 labels.")
    assert (learner.label(known), learner.label(MAIL)) == ("ham", None)
    learner.ctl("labels", "redo", *choice)
    assert (learner.label(known), learner.label(MAIL)) == ("spam", "spam")


def test_a_run_that_was_undone_leaves_the_next_model_and_stays_undone(trained_learner):
    learner = trained_learner
    learner.site.configure(training={"spam": [learner.saved(samples.spam(10, seed=1))]})
    learner.train()
    rows = [json.loads(line) for line in learner.ctl("labels", "list", "--json").splitlines()]
    assert [(row["night"], row["source"], row["spam"]) for row in rows] == [
        (1, "train", 150),
        (2, "folder", 10),
    ]

    learner.ctl("labels", "undo", "--night", "last")
    for file in learner.config.training.spam[0].iterdir():
        file.rename(file.with_stem(f"moved-{file.stem}"))
    assert learner.models.manifest(learner.train().run.version).spam == 150
    assert "undone" in learner.ctl("labels", "list", "--night", date.today(), "--source", "folder")


def test_an_undo_that_matches_nothing_says_so(learner):
    with pytest.raises(NoInputError, match="no labels"):
        learner.ctl("labels", "undo", "--user", "nobody")
    assert not learner.site.state_dir.exists()
