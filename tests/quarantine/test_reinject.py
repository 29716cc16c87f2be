import time
from io import BytesIO

from harness import samples
from spamd.quarantine.maildir import Record
from spamd.quarantine.reinject import write_for_delivery
from spamd.quarantine.tokens import TOKEN_HEADER, issued_token, redeem_token

ALICE = ["alice@example.org"]
RAW = b"DKIM-Signature: v=1; d=example.net;\r\n\tb=theirs\r\n" + samples.message()


def under(token, raw=RAW):
    return BytesIO(f"{TOKEN_HEADER}: {token.name}\r\n".encode() + raw)


def test_a_token_is_good_once_for_its_recipients_during_the_hand_over(config, monkeypatch):
    with issued_token(config, ALICE, BytesIO(RAW)) as token:
        assert not redeem_token(config, ALICE, BytesIO(RAW))
        assert not redeem_token(config, [*ALICE, "bob@example.org"], under(token))
        assert not redeem_token(config, ALICE, BytesIO(f"{TOKEN_HEADER}: ../claims/{token.name}\n".encode()))
        assert redeem_token(config, ALICE, under(token, RAW + b"A milter's footer\n")) == [(TOKEN_HEADER, 1)]
        assert not redeem_token(config, ALICE, under(token))
    with issued_token(config, ALICE, BytesIO(RAW)) as token:
        pass
    assert not redeem_token(config, ALICE, under(token))
    with issued_token(config, ALICE, BytesIO(RAW)) as token:
        later = time.time() + 601
        monkeypatch.setattr(time, "time", lambda: later)
        assert not redeem_token(config, ALICE, under(token))


def test_only_signatures_that_were_added_on_the_way_are_deleted(config):
    ours = b"DKIM-Signature: v=1; d=example.org; b=ours\r\n"
    with issued_token(config, ALICE, BytesIO(RAW)) as token:
        arrived = under(token, ours + RAW.replace(b";\r\n\t", b"; ").replace(b"From:", ours + b"From:", 1))
        unwanted = redeem_token(config, ALICE, arrived)
    assert unwanted == [("DKIM-Signature", 3), ("DKIM-Signature", 1), (TOKEN_HEADER, 1)]


def test_what_a_client_said_cannot_break_out_of_the_trace():
    record = Record("ab", 0, "quarantine", "", ("bcc@example.org",), client="2001:db8::1", helo="a\r\nBcc: b")
    original = f"{TOKEN_HEADER}: 00\r\nsubject: Old,\r\n folded\r\n\r\nSubject: text\r\n".encode()
    copy = BytesIO()
    write_for_delivery(record, BytesIO(original), copy, [("X-Spam-Flag", "YES")], "New\r\n\r\nline")
    first, by, date, *rest = copy.getvalue().split(b"\r\n")
    assert first == b"Received: from unknown (unknown [IPv6:2001:db8::1])"
    assert (by[:4], by[-22:], date[:1]) == (b" by ", b" (spamd-milter) id ab;", b" ")
    assert rest == [b"X-Spam-Flag: YES", b"Subject: New", b" line", b"", b"Subject: text", b""]
