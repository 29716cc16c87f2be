import email
import email.policy
import time

import pytest

from harness import samples
from spamd.config.fields import DAY
from spamd.engine import Engine
from spamd.errors import DataError
from spamd.features import extract
from spamd.learning import events
from spamd.learning.outgoing import outgoing_keys, record_outgoing
from spamd.mail.headers import read_headers
from spamd.model.history import NO_HISTORY, History
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.database import database_path
from spamd.store.events import CORRECTIONS_PER_USER
from spamd.training.examples import mailbox_mail
from tests.learning.learner import newsletter

ALICE, BOB, FRIEND = "alice@example.org", "bob@example.org", "friend@example.net"
PITCH = "Cheap watches and cheaper pills, shipped overnight from https://pills.example/now to your door."
CHAT = "Shall we walk to the harbour on Sunday, if the weather holds and your knee is better?"


def history_in(decision):
    return History(*(name.upper() in decision.reasons for name in History._fields))


def history(learner, sender, body=CHAT, evidence=UNKNOWN, **headers):
    return history_in(
        learner.decide(samples.message("Hello", body, sender, headers=headers), evidence=evidence)
    )


def correction(learner, raw, recipient=ALICE):
    reasons = learner.decide(raw, recipient).reasons
    return next((label for label in ("ham", "spam") if f"CORRECTED_{label.upper()}" in reasons), None)


def write_to(learner, recipient, headers=None, sender=ALICE):
    raw = samples.message(
        sender=ALICE, to=recipient, headers={"Message-ID": "<ours@example.org>", **(headers or {})}
    )
    record_outgoing(
        learner.config,
        [("", key) for key in outgoing_keys(read_headers(raw)[0], sender, [recipient])],
        time.time(),
    )


def test_it_creates_nothing_and_notices_a_database_that_comes_later(learner):
    engine, raw = Engine.from_state(learner.config), samples.message(sender=FRIEND)
    assert history_in(engine.decide(raw)) == NO_HISTORY
    assert not learner.site.state_dir.exists()
    write_to(learner, FRIEND)
    assert history_in(engine.decide(raw)) == History(prior_corr=True)


def test_a_damaged_database_is_a_named_fault(learner):
    learner.site.state_dir.mkdir()
    database_path(learner.site.state_dir).write_bytes(b"rubbish" * 1000)
    with pytest.raises(DataError, match="damaged"):
        history(learner, FRIEND)


def test_a_reply_to_our_message_id_is_known_from_any_sender(learner):
    write_to(learner, FRIEND)
    assert history(learner, "x@example.com", References="<a@b> <ours@example.org>") == History(
        reply_to_us=True
    )
    assert history(learner, "x@example.com", References="<theirs@example.org>") == NO_HISTORY


@pytest.mark.parametrize(
    ("headers", "sender"),
    [
        ({"Auto-Submitted": "auto-replied (vacation)"}, ALICE),
        ({"Precedence": "bulk"}, ALICE),
        ({"Subject": "Automatic reply: Hello"}, ALICE),
        ({"Content-Type": "multipart/report; report-type=disposition-notification"}, ALICE),
        ({}, ""),
    ],
    ids=str,
)
def test_an_auto_reply_or_a_bounce_is_not_correspondence(learner, headers, sender):
    write_to(learner, FRIEND, headers, sender)
    assert history(learner, FRIEND, References="<ours@example.org>") == NO_HISTORY


def test_a_copy_to_oneself_does_not_vouch_for_spam_in_ones_own_name(learner):
    write_to(learner, ALICE)
    assert history(learner, ALICE) == NO_HISTORY


def test_senders_domains_and_links_of_spam_are_remembered_by_the_model_that_learned_them(trained_learner):
    learner = trained_learner
    learner.learn("spam", samples.message("Offer", PITCH, "deals@mail.junk.example"))
    assert history(learner, "deals@mail.junk.example") == NO_HISTORY
    learner.train()
    assert history(learner, "deals@mail.junk.example") == History(sender_spam=True, domain_spam=True)
    assert history(learner, "other@junk.example") == History(domain_spam=True)
    assert history(learner, FRIEND, "See https://www.pills.example/") == History(
        link_spam=True, link_unknown=True
    )
    learner.ctl("model", "rollback")
    assert history(learner, "deals@mail.junk.example") == NO_HISTORY


@pytest.mark.parametrize("known_by", ["our mail", "their mail"])
def test_forged_spam_does_not_ruin_a_contact(trained_learner, known_by):
    learner = trained_learner
    if known_by == "our mail":
        write_to(learner, FRIEND)
    else:
        learner.learn("ham", samples.message("Tea", "Thank you for the tea.", FRIEND))
    learner.learn("spam", samples.message("Offer", PITCH, FRIEND), "--user", ALICE)
    learner.learn("spam", samples.message("Offer", f"{PITCH} Hurry.", FRIEND))
    learner.train()
    assert history(learner, FRIEND) == History(prior_corr=known_by == "our mail")
    assert correction(learner, samples.message("Sunday", CHAT, FRIEND)) is None
    assert correction(learner, samples.message("Offer again", PITCH, FRIEND)) == "spam"


def test_plain_spam_from_a_contact_is_still_caught(trained_learner):
    learner = trained_learner
    contact = extract(samples.ham(150)[0]).sender
    write_to(learner, contact)
    learner.learn("ham", samples.ham(150)[0], "--user", ALICE)
    for raw in samples.spam(10, seed=1):
        decision = learner.decide(raw.replace(extract(raw).sender.encode(), contact.encode()))
        assert decision.verdict == "spam"
        assert "PRIOR_CORR" in decision.reasons


@pytest.mark.parametrize("label", ["ham", "spam"])
@pytest.mark.parametrize("user", [ALICE, "Alice"])
def test_a_correction_holds_at_once_for_its_user_alone(learner, label, user):
    learner.learn(label, newsletter(1), "--user", user)
    assert correction(learner, newsletter(2), "Alice+news@example.org") == label
    assert correction(learner, newsletter(2, "news@allotments.example")) == label
    assert correction(learner, newsletter(2), BOB) is None
    assert correction(learner, samples.message(body=CHAT)) is None


@pytest.mark.parametrize("label", ["ham", "spam"])
def test_a_correction_of_a_one_line_message_covers_only_its_sender(learner, label):
    learner.learn(label, samples.message("Hello", "Are you there?", "one@example.net"), "--user", ALICE)
    assert correction(learner, samples.message("Hello", "Call me.", "one@example.net")) == label
    assert correction(learner, samples.message("Lunch", "See you at noon.", "two@example.net")) is None


def test_a_rescued_sender_or_text_is_no_pass_for_a_forger(learner):
    learner.learn("ham", newsletter(1), "--user", ALICE)
    assert correction(learner, samples.message("Offer", PITCH, "bulletin@allotments.example")) is None
    assert correction(learner, newsletter(2, "thief@example.com") + b"https://thief.example/\n") is None


def test_a_correction_ends_when_it_is_reversed_or_undone(learner):
    learner.learn("spam", newsletter(1), "--user", ALICE)
    learner.learn("ham", newsletter(2), "--user", ALICE)
    assert correction(learner, newsletter(3)) == "ham"
    learner.ctl("labels", "undo", "--user", ALICE)
    assert correction(learner, newsletter(3)) is None


def test_the_admins_correction_holds_for_all_until_a_model_has_learned_it(trained_learner):
    trained_learner.learn("spam", newsletter(1))
    assert correction(trained_learner, newsletter(2), BOB) == "spam"
    trained_learner.train()
    assert correction(trained_learner, newsletter(2), BOB) is None


def test_mail_in_bulk_waits_for_the_gate(learner):
    learner.ctl("learn", "spam", learner.saved(map(newsletter, range(11))))
    assert correction(learner, newsletter(12)) is None


def test_the_admins_corrections_do_not_push_out_a_users_own(learner):
    learner.learn("spam", newsletter(1), "--user", ALICE)
    spam = samples.spam(CORRECTIONS_PER_USER, seed=1)
    for start in range(0, len(spam), 10):
        learner.ctl("learn", "spam", learner.saved(spam[start : start + 10]))
    assert [correction(learner, raw) for raw in (newsletter(2), spam[0])] == ["spam", "spam"]


def test_a_label_from_a_clock_that_was_ahead_can_be_reversed(learner, monkeypatch):
    a_year_on = time.time() + 365 * DAY
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: a_year_on)
        learner.learn("spam", newsletter(1), "--user", ALICE)
    assert learner.learn("ham", newsletter(1), "--user", ALICE) == "learned as ham, undoing an earlier label"
    assert (learner.label(newsletter(1)), correction(learner, newsletter(2))) == ("ham", "ham")


def test_a_domain_that_we_wrote_to_under_any_host_is_not_ruined_by_spam(trained_learner):
    write_to(trained_learner, "x@cs.uni.example")
    trained_learner.learn("spam", samples.message("Offer", PITCH, "hijacked@uni.example"))
    trained_learner.train()
    assert history(trained_learner, "y@cs.uni.example") == NO_HISTORY


BANK = "news@bank.example"
PROVEN = Evidence(
    ("dmarc_pass",),
    "192.0.2.1",
    authenticated_names=("from:bank.example", "net:192.0.2.0/24"),
    from_authenticated=True,
)
UNPROVEN = Evidence(("dkim_none",), "203.0.113.9", from_unauthenticated=True)


def learned_with(learner, label, evidence, monkeypatch):
    monkeypatch.setattr(events, "evidence_from_trace", lambda *_: evidence)
    for number in range(3):
        learner.learn(label, newsletter(number, BANK))
    learner.train()


def test_a_forger_does_not_borrow_a_good_reputation(trained_learner, monkeypatch):
    learned_with(trained_learner, "ham", PROVEN, monkeypatch)
    write_to(trained_learner, BANK)
    assert history(trained_learner, BANK, evidence=PROVEN) == History(
        prior_corr=True, sender_ham=True, network_ham=True
    )
    assert history(trained_learner, BANK, evidence=UNPROVEN) == History(unusually_unsigned=True)


def test_a_forger_does_not_ruin_a_reputation(trained_learner, monkeypatch):
    learned_with(trained_learner, "spam", UNPROVEN, monkeypatch)
    assert history(trained_learner, BANK, evidence=UNPROVEN) == History(sender_spam=True, domain_spam=True)
    assert history(trained_learner, BANK, evidence=PROVEN) == NO_HISTORY


def test_a_users_name_at_a_strangers_or_a_look_alike_address_is_a_signal(learner):
    raw = samples.message(sender="Ann Lee <ann@example.org>", to=FRIEND)
    record_outgoing(
        learner.config,
        [("", key) for key in outgoing_keys(read_headers(raw)[0], "ann@example.org", [FRIEND])],
        0,
    )
    assert history(learner, "Ann Lee <ann@example.org>") == NO_HISTORY
    assert history(learner, "Bo Park <bo@example.de>") == NO_HISTORY
    assert history(learner, '"LEE, Ann" <boss@mail.example>') == History(borrowed_name=True)
    assert history(learner, "Ann Lee <ann@examp1e.example>") == History(borrowed_name=True, look_alike=True)


def bounce(about):
    quoted = f"From: {ALICE}\nMessage-ID: {about}\n\n{PITCH}"
    return (
        f"From: MAILER-DAEMON@example.net\nTo: {ALICE}\nSubject: Undelivered\nAuto-Submitted: auto-replied\n"
        "Content-Type: multipart/report; boundary=b\n\n--b\n\nNot delivered: no such user.\n"
        f"--b\nContent-Type: message/rfc822\n\n{quoted}\n--b--\n"
    ).encode()


def test_backscatter_is_told_from_a_bounce_of_our_mail_and_junking_it_spares_that(trained_learner):
    learner = trained_learner
    assert "BACKSCATTER" not in learner.decide(bounce("<never@example.com>")).reasons
    write_to(learner, FRIEND)
    assert "BACKSCATTER" in learner.decide(bounce("<never@example.com>")).reasons
    learner.learn("spam", bounce("<never@example.com>"), "--user", ALICE)
    learner.train()
    assert learner.decide(bounce("<nor-this@example.com>")).verdict == "spam"
    ours = learner.decide(bounce("<ours@example.org>"))
    assert (ours.verdict, history_in(ours).backscatter, history_in(ours).reply_to_us) == ("ham", False, True)


@pytest.mark.parametrize("has_model", [False, True])
def test_a_program_is_tagged_from_a_stranger_but_not_from_a_correspondent(request, has_model):
    learner = request.getfixturevalue("trained_learner" if has_model else "learner")
    mail = email.message_from_bytes(samples.message("Minutes", CHAT, FRIEND), policy=email.policy.default)
    mail.add_attachment(b"MZ", "application", "octet-stream", filename="invoice.pdf.exe")
    assert learner.decide(bytes(mail)).action == "tag"
    write_to(learner, FRIEND)
    assert "RAISED_TO_TAG" not in learner.decide(bytes(mail)).reasons
    assert has_model or learner.decide(bytes(mail)).action == "accept"


def test_an_unsigned_bounce_of_our_mail_and_our_own_mail_from_a_list_are_no_forgeries(learner):
    unsigned = Evidence(("dmarc_fail", "dmarc_enforced"))
    forged = Evidence((*unsigned.signals, "own_domain_forged"))
    write_to(learner, FRIEND)
    back, reused = (
        samples.message(sender=who, headers={"Message-ID": "<ours@example.org>"}) for who in (ALICE, BOB)
    )
    mail = [
        (bounce("<ours@example.org>"), unsigned),
        (bounce("<never@example.com>"), unsigned),
        (back, forged),
        (reused, forged),
    ]
    assert [learner.decide(raw, evidence=seen).action for raw, seen in mail] == [
        "accept",
        "tag",
        "accept",
        "tag",
    ]


def test_with_no_model_a_small_flaw_is_not_tagged_even_by_the_aggressive_profile(learner):
    learner.site.configure(profile="aggressive")
    small, large = (
        learner.decide(newsletter(1), evidence=Evidence((name,))) for name in ("helo_bad", "spamcop")
    )
    assert (small.log_odds > 0, small.action, large.action) == (True, "accept", "tag")


def test_eval_excuses_our_own_mail_from_a_list_as_the_daemon_does(learner, monkeypatch):
    monkeypatch.setattr(events, "evidence_from_trace", lambda *_: Evidence(("own_domain_forged", "tls")))
    write_to(learner, FRIEND)
    back = samples.message(sender=ALICE, headers={"Message-ID": "<ours@example.org>"})
    (mail,) = mailbox_mail(learner.config, [learner.saved([back])], [], print)
    assert mail.evidence.signals == ("tls",)


def test_a_list_excuses_the_name_of_a_user_who_sends_here_only_if_we_have_written_to_it(learner):
    signals = ("spf_pass", "dmarc_fail", "forwarded", "own_domain_unproven")
    by_a_list = Evidence(signals, envelope_domain="bounces.lists.example")
    posts = [samples.message(sender=who, headers={"List-Id": "<a.lists.example>"}) for who in (ALICE, BOB)]
    write_to(learner, FRIEND)
    assert [learner.decide(raw, evidence=by_a_list).action for raw in posts] == ["tag", "accept"]
    write_to(learner, "a@lists.example")
    assert [learner.decide(raw, evidence=by_a_list).action for raw in posts] == ["accept", "accept"]
