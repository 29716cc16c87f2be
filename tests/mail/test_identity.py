import inspect
import io
import re
from pathlib import Path

import pytest

from harness import samples
from spamd.mail.identity import identity
from spamd.mail.mailboxes import StoredMessage, arrival_time
from tests.learning.learner import delivered

HEADERS = {"Message-ID": "<1@example.net>"}
MAIL = samples.message("Café hours", "Open at nine.\nFrom Monday, at eight.", headers=HEADERS)


@pytest.mark.parametrize(
    "copy",
    [
        MAIL.replace(b"\n", b"\r\n"),
        b"\xef\xbb\xbf" + MAIL,
        b"From a@example.net Mon Jan  5 10:00:00 2026\n" + MAIL.replace(b"\nFrom M", b"\n>From M") + b"\n",
        b"Return-Path: <a@example.net>\nReceived: by mx; 5 Jan 2026 10:00 +0000\nStatus: RO\n" + MAIL,
        delivered(MAIL, "spam"),
        b"Authentication-Results: mx;\n\tspf=pass\nReceived: from a ([192.0.2.1])\n\tby mx; now\n" + MAIL,
        MAIL.replace("Café hours".encode(), b"[SPAM] =?utf-8?q?Caf=C3=A9?=\n hours"),
    ],
)
def test_delivery_and_storage_do_not_change_it(copy):
    assert identity(copy) == identity(MAIL)


@pytest.mark.parametrize(
    "other",
    [
        samples.message("Café hours", "Buy pills.", headers=HEADERS),
        MAIL + b"Buy pills.\n",
        MAIL.replace(b"hours", b"pills"),
        MAIL.replace(b"sender@", b"forger@"),
        MAIL.replace(b"text/plain", b"text/html"),
        b"Reply-To: thief@example.com\n" + MAIL,
        b"Subject: Buy pills\n" + MAIL,
    ],
)
def test_it_cannot_be_borrowed_with_a_message_id(other):
    assert identity(other) != identity(MAIL)


def test_a_large_spool_equals_its_stored_copy_and_counts_to_its_end():
    large = MAIL + b"From here on\nit is padding\n" * 20_000
    stored = large.replace(b"\nFrom here", b"\n>From here")
    assert identity(io.BytesIO(large.replace(b"\n", b"\r\n"))) == identity(stored) != identity(stored + b"x")


@pytest.mark.parametrize(
    ("raw", "stored"),
    [
        (b"From: a@example.net\nSubject: Hello\n\nHello.\n", "2e5084d950f341237330d70b7269160b"),
        (b"", "01ba4719c80b6fe911b091a7c05124b6"),
        (b"no headers at all\n>From here\n", "08eda1e3d7be62c98f5b5abeaead62d7"),
        (b"To: a\nstray line\nCc : b,\n\tc\ntext begins", "99b45cb5c54e852f179f934fee5b59e8"),
        (
            b"Subject: \xd6\xdc\xcb\xc4\nContent-Type: text/plain; charset=gb2312\n\n\xc4\xe3",
            "b7c954fc72dd852648b9eeea53ddf7d6",
        ),
        (
            b"Subject: =?gb2312?b?1tw=?= =?GB2312?B?y8Q?= =?us-ascii?q?=E9?= "
            b"=?x?q?=E9_?= =?utf-7?q?+2AA-?=\n\n",
            "0cb6960db9bc2ee8df25ac68548728f1",
        ),
        (b"Subject: Spam: *** SPAM 7.1 *** a {Junk?} b [external]\n\n", "d1227c550f51c3efb8b4c3168a3d667e"),
        (b"Cc: " + b"y" * 9000 + b"\n\n", "b0b23e193e247787a7be46794730e854"),
        (b"".join(b"To: %d\n" % number for number in range(500)), "ac4be9aebfeabc8d94b4175af4bd3bca"),
        (b"".join(b"To: %0999d\n" % number for number in range(300)), "16a88ef45e668b7eb1d36b8e69baf39f"),
    ],
    ids=range(10),
)
def test_it_is_the_one_that_stored_labels_have(raw, stored):
    assert identity(raw).hex() == identity(io.BytesIO(raw)).hex() == stored


def test_no_change_to_the_reader_can_move_it():
    assert not re.search(r"^\s*(from|import) (spamd|\.)", Path(inspect.getfile(identity)).read_text(), re.M)


@pytest.mark.parametrize(
    ("head", "postmark", "expected"),
    [
        ("Received: by mx; 2 Jan 1970 00:00 +0000\nReceived: by liar; 9 Jan 1970 00:00 +0000\n", "", 86400),
        ("", "a@example.net Sat Jan  3 00:00:00 1970", 2 * 86400),
        ("Received: by mx; 99 Foo 99999\n", "", 500_000),
        ("Received: by mx; 1 Jan 2999 00:00 +0000\n", "", 900_000),
    ],
)
def test_arrival_is_by_our_own_records(head, postmark, expected):
    raw = f"{head}Date: 5 Jan 1970 00:00 +0000\n\nHello".encode()
    assert arrival_time(StoredMessage("", raw, 500_000, 900_000, postmark)) == expected
