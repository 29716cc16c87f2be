import pytest

from spamd.admin import explanation
from spamd.admin.explanation import explain
from spamd.admin.helpdesk import FoundRecipient
from spamd.engine import Decision
from spamd.engine.reasons import REASONS, SIGNAL_REASONS
from spamd.policy.actions import Action


def told(action, state=None, reasons="", log_odds=5.0, words=0.0, signals=None, headers=0.0, **more):
    signals = signals or {}
    terms = {"START_WHOLE": -3.0, "CONTENT": words - 1, "COMMON_WORDS": 1, "HEADERS": headers}
    total = sum(terms.values()) + sum(signals.values())
    decision = Decision("spam", Action(action), unguarded=total, signals=signals, terms=terms)
    return explain(
        FoundRecipient("a@example.org", action, state, log_odds, 2.2, tuple(reasons.split()), **more),
        decision,
    )


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (
            told("accept", log_odds=-6, words=-1, signals={"PRIOR_CORR": -2, "LINK_SHORTENER": 1}),
            ("as normal mail", "has exchanged mail with its sender", "typical of real mail"),
        ),
        (told("accept", log_odds=1), ("as normal mail", "not enough for the filter to mark it")),
        (told("accept", None, "SCORER_TIMEOUT", None), ("without being checked", "took too long")),
        (told("accept", None, "INTERNAL", None), ("without being checked", "had a fault")),
        (
            told("accept", None, "ALLOW_LIST", entry="*.top", entry_domain="@example.org"),
            ("as normal mail", "matches *.top on the list of allowed senders for example.org"),
        ),
        (told("accept", "recalled", log_odds=-2), ("as normal mail", "does not look like", "later found")),
        (told("accept", None, "RULE:bank"), ("as normal mail", "rule bank")),
        (told("accept", None, "SPLIT_FAILED", words=9), ("as normal", "typical of spam", "milder outcome")),
        (
            told("accept", None, "SHADOW", words=9, verdict="quarantine"),
            ("shadow mode", "to hold it", "typical of spam"),
        ),
        (
            told("tag", None, "SPAMC", words=9, verdict="reject"),
            ("its own log", "to refuse it", "typical of spam"),
        ),
        (
            told("tag", None, "GUARD_STALE", words=4, signals={"SPAMCOP": 7}),
            ("Junk folder", "known for sending spam", "nothing new for too long"),
        ),
        (
            told("tag", None, "RAISED_TO_TAG", words=-5, signals={"ATTACH_EXECUTABLE": 0}),
            ("spam mark", "carries a program", "however harmless"),
        ),
        (
            told(
                "quarantine", "held", "RULE:invoices", words=9, signals={"IMAGE_ONLY": 2, "DISGUISED": 0.01}
            ),
            ("has not been delivered", "typical of spam", "only pictures"),
        ),
        (
            told("quarantine", "held", "RULE:invoices STAFF_ONLY", words=9),
            ("has not been delivered", "rule invoices", "Only your mail administrator"),
        ),
        (
            told("quarantine", "released", "ALLOW_IGNORED", words=9, signals={"DMARC_FAIL": 1}),
            ("delivered later", "seems to be forged", "Its sender is allowed"),
        ),
        (
            told("tag", None, "GUARD_IN_PART ALLOW_IGNORED", signals={"DMARC_FAIL": 9}),
            ("spam mark", "seems to be forged", "Its sender is allowed"),
        ),
        (told("quarantine", "gone"), ("deleted without being delivered", "looks like spam")),
        (told("quarantine", "held", log_odds=-4), ("was held", "no longer on record")),
        (
            told("reject", "confirmed", "BLOCK_LIST OWN_LIST", entry="e@x.example"),
            ("was refused", "matches e@x.example on your own list of blocked senders"),
        ),
    ],
)
def test_it_says_what_happened_and_then_why(text, parts):
    sentences = text.split(". ")
    assert len(sentences) == len(parts)
    assert all(part in sentence for part, sentence in zip(parts, sentences, strict=True)), text


def test_every_reason_that_changes_an_outcome_changes_its_explanation():
    def differs(code):
        cases = (("tag", None), ("quarantine", "held"))
        return any(told(*case, code) != told(*case) for case in cases)

    # These come with another code or an outcome of their own, or say only how the score was made.
    others = {"OWN_LIST", "SHADOW", "SPAMC", "REJECT_ADVISED", "EXCERPT", "USER_SPAM", "USER_HAM"}
    faults = {code for code, text in REASONS.items() if text.startswith("not scored")}
    assert [
        code for code in REASONS.keys() - SIGNAL_REASONS.keys() - others - faults if not differs(code)
    ] == []
    assert {*explanation.SPAM_SIGNS, *explanation.REAL_SIGNS} <= SIGNAL_REASONS.keys()


def test_innocent_words_are_not_blamed_for_what_the_headers_did():
    text = told("tag", words=-4.1, headers=6.5)
    assert "header lines are typical of spam" in text
    assert "wording" not in text
