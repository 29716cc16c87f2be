import json
from itertools import count

import pytest

from harness import samples
from spamd.errors import DataError
from tests.migration.test_import import ANN, BOB

SPAMASSASSIN = "X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9.1 required=5.0 tests=A,\n\tB version=4.0.1\n"
AMAVIS = "X-Spam-Status: Yes, score=7 tagged_above=2 required=6.31\n\ttests=[A=7] autolearn=no\n"
PASSED = "X-Spam-Status: No, score=0.1 required=5.0 tests=none\n"
NUMBERS = count()


def ours(answer, probability="0.5"):
    status = (
        f"{answer}, score=1.0 required=2.2 tests=none probability={probability} model=1 id={next(NUMBERS):x}"
    )
    return f"X-Spamd-Milter-Status: {status}\n"


def mail(subject, *headers):
    return "".join(headers).encode() + samples.message(subject)


def wrapped(inner, outer=""):
    """As SpamAssassin wraps spam with report_safe."""
    head = (
        f'{outer}{SPAMASSASSIN}Subject: report\nContent-Type: multipart/mixed; boundary="b"\n\n--b\n\nSpam.'
    )
    return (
        f"{head}\n--b\nContent-Type: message/rfc822; x-spam-type=original\n\n".encode() + inner + b"\n--b--\n"
    )


@pytest.fixture
def put(learner):
    learner.site.configure(milter={"shadow": True}, training={"find_mailboxes_under": learner.folder})

    def put(place, raw, flags="S"):
        user, _, folder = place.partition("/")
        inbox = samples.write_maildir(learner.folder / "var/vmail/example.org" / user / "Maildir", [])
        path = samples.write_maildir(inbox / folder, []) / f"cur/{next(NUMBERS)}:2,{flags}"
        path.write_bytes(raw)
        return raw

    return put


def rows(learner, *options):
    found = map(json.loads, learner.ctl("compare", "--json", *options).splitlines())
    return {each["subject"]: (each["old"], each["spamd"], each["label"]) for each in found}


def test_only_what_a_person_did_is_a_label(learner, put):
    put("ann", mail("left", PASSED, ours("Yes")))
    put("ann", mail("answered", ours("Yes")), "RS")
    put("ann", mail("rescued", ours("No"), AMAVIS))
    put("ann", mail("unread", ours("No"), AMAVIS), "")
    put("ann/.Junk", mail("filed", "X-Spam: Yes\n", PASSED, ours("No")))
    put("ann/.Junk", mail("*** SPAM *** rewritten", ours("No")))
    put("ann/.Junk", mail("junked", ours("No"), ours("Yes"), "X-Spamd-Result: default: False [1 / 15]\n"))
    put("ann/.Trash", mail("deleted", ours("Yes")))
    # Nothing files Bob's tagged mail, so it lies in his inbox without his doing.
    put("bob", mail("never filed", SPAMASSASSIN, ours("No")))
    learner.learn("ham", put("bob", mail("said", ours("Yes"))), "--user", BOB)
    learner.learn("spam", put("bob", mail("said by another", ours("Yes"))), "--user", ANN)
    assert rows(learner) == {
        "left": ("ham", "spam", None),
        "answered": ("ham", "spam", "ham"),
        "rescued": ("spam", "ham", "ham"),
        "unread": ("spam", "ham", None),
        "filed": ("spam", "ham", None),
        "*** SPAM *** rewritten": ("spam", "ham", None),
        "junked": ("ham", "spam", "spam"),
        "deleted": ("ham", "spam", None),
        "never filed": ("spam", "ham", None),
        "said": ("ham", "spam", "ham"),
        "said by another": ("ham", "spam", None),
    }


def test_what_cannot_be_compared_is_counted(learner, put):
    put("ann", mail("older"))
    with pytest.raises(DataError, match=r"(?s)nothing to compare.*such as older mail: 1\.$"):
        learner.ctl("compare")
    put("ann", mail("unscored", ours("No", "none")))
    put("ann/.Junk", mail("unmarked", ours("No")))
    assert rows(learner) == {"unmarked": ("ham", "ham", None)}
    assert "check that it runs" in learner.ctl("compare")
    put("ann/.Junk", wrapped(mail("wrapped before us"), ours("No")))
    put("ann/.Junk", wrapped(mail("wrapped after us", ours("Yes"))))
    assert rows(learner) == {"unmarked": ("ham", "ham", "spam"), "wrapped after us": ("spam", "spam", None)}
    report = learner.ctl("compare")
    assert all(each in report for each in ("unscored: 1", "before spamd saw them: 1", "count as passed: 1"))


def test_mboxes_are_read_from_the_date_on(learner):
    def mbox(name, *messages):
        start = b"From a@b.example Mon Jan  1 00:00:00 %d\n"
        (learner.folder / name).write_bytes(b"\n".join(start % year + raw for year, raw in messages))
        return f"--{name}={learner.folder / name}"

    inbox = mbox(
        "inbox", (2001, mail("old", ours("No"))), (2024, mail("rescued", AMAVIS, ours("No"), "Status: RO\n"))
    )
    junk = mbox("junk", (2024, mail("filed", AMAVIS, ours("Yes"))))
    assert rows(learner, inbox, junk, "--since=2020-01-01") == {
        "rescued": ("spam", "ham", "ham"),
        "filed": ("spam", "spam", None),
    }
