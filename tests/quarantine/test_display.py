from email.message import EmailMessage

import pytest

from harness import samples
from spamd.mail.addresses import authors, shown_name
from spamd.mail.headers import read_headers
from spamd.mail.html.plain import plain_text
from spamd.mail.walk import read_message
from spamd.quarantine.display import inert, preview_of, prose
from spamd.quarantine.index import Index

RLM, LRM = "\u200f", "\u200e"
ARABIC = "تم تأكيد طلبك اليوم"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (
            "<h1>Hello</h1><p>One\n <b>two</b>s<br>three</p><div>a</div><div>b</div>",
            "Hello\n\nOne twos\nthree\n\na\nb",
        ),
        ("a<br><br>b", "a\n\nb"),
        (
            "<table><tr><th>Item<th>Sum<tr><td><p>Tea</p><td>&nbsp;<td><p>3.50</p></table>",
            "Item | Sum\nTea | 3.50",
        ),
        ("<table><tr><td>a<br>b<td>c</table>", "a\nb\n\nc"),
        ("<ol><li>a<ul><li>b</ul><li>c</ol>", "1. a\n  • b\n2. c"),
        ("<blockquote>a<br>b</blockquote><pre>x  y\n z</pre>", "> a\n> b\n\nx  y\n z"),
        ('See <img alt="Our logo" src=x> <img src=y><img alt=no style="display:none">!', "See [Our logo] !"),
        ('<table><td style="font-size:0">no<div style="font-size:9px">a</div><p hidden>no</p>', "a"),
        ("<div dir=RTL><p>Shop 5</p><p dir=ltr>b</p></div>", f"{RLM}Shop 5\n\nb"),
    ],
)
def test_html_reads_as_in_a_text_view(html, text):
    assert plain_text(html).replace("\n\n\n", "\n\n") == text


def test_html_that_is_too_large_to_lay_out_loses_no_text():
    assert plain_text("<p>start</p>" + "<div>" * 20_000 + "end").split() == ["start", "end"]


@pytest.mark.parametrize(
    ("subject", "shown"),
    [
        (f"PayPal {ARABIC}", f"{RLM}PayPal {ARABIC}"),
        (f"{ARABIC} PayPal", f"{ARABIC} PayPal"),
        ("The word سلام means peace", "The word سلام means peace"),
        (f"{LRM}+49 {ARABIC}{RLM}!", f"{LRM}+49 {ARABIC}{RLM}!"),
        ("\u2068Ann\u2069 \u202eexe.txt\x1b\r\n ok", "Ann exe.txt ok"),
        ("🏴\U000e0067\U000e007f \U0001fae8 👩\u200d👧", "🏴\U000e0067\U000e007f \U0001fae8 👩\u200d👧"),
        (f"{RLM} \u3164\u200c", ""),
        ("x" * 99, "x" * 39 + "…"),
    ],
)
def test_a_subject_keeps_its_direction_and_what_its_script_needs(subject, shown):
    assert prose(subject, 40) == shown


def test_only_what_would_become_a_link_is_made_inert():
    assert inert("https://a.example/x, www.b.example, 192.0.2.1") == (
        "https[:]//a[.]example/x, www[.]b[.]example, 192[.]0.2.1"
    )
    assert inert("Re: 3.50, e.g. on 1.2.2030. Thanks") == "Re: 3.50, e.g. on 1.2.2030. Thanks"


@pytest.mark.parametrize(
    ("charset", "word", "body"),
    [
        (b"iso-2022-jp", b"=1B$B-!-j=1B=28B", b'\x1b$B-!$"|b\x1b(B'),
        (b"euc-jp", b"=AD=A1=AD=EA", b"\xad\xa1\xa4\xa2\xfc\xe2"),
    ],
)
def test_the_japanese_of_windows_is_shown_and_scored_as_before(config, hold, charset, word, body):
    raw = b"Subject: =?%b?Q?%b?=\nContent-Type: text/plain; charset=%b\n\n%b" % (charset, word, charset, body)
    author = f"=?{charset.decode()}?Q?{word.decode()}?= <a@example.net>"
    assert shown_name(author, authors([author])[0]) == "①㈱" != authors([author])[0].name
    held = hold(raw)
    assert Index(config).entry(held).subject == "①㈱"
    assert preview_of(Index(config).message(held)).sections == [("", "①あ髙")]
    assert "①" not in read_headers(raw)[0].text("subject") + read_message(raw).texts[0].text


def test_each_part_is_labelled(config, hold):
    mail = EmailMessage()
    mail.set_content("the plain twin")
    mail.add_alternative(f"<p>Hello</p><p>&nbsp;</p><p>PayPal {ARABIC}</p>", subtype="html")
    mail.add_attachment("a list", filename="list.txt")
    mail.add_attachment(samples.message("Inner", "inner text"), "message", "rfc822", cte="8bit")
    preview = preview_of(Index(config).message(hold(mail.as_bytes())))
    assert preview.sections == [
        ("", f"Hello\n\n{RLM}PayPal {ARABIC}"),
        ("Text of an attachment", "a list"),
        ("Forwarded message", "inner text"),
    ]
