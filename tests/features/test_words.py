import pytest

from spamd.features import extract
from spamd.features.words import split_words


def html(body):
    return extract(f"Content-Type: text/html; charset=utf-8\n\n{body}".encode())


@pytest.mark.parametrize(
    "word",
    [
        "V\u200biagra",
        "Vi\u00adagra",
        "Ｖｉａｇｒａ",
        "𝐕𝐢𝐚𝐠𝐫𝐚",
        "Vіаgrа",
        "V<b></b>iagra",
        "&#86;iagra",
        "V&#x69;agra",
        "Vi<span hidden>x</span>agra",
    ],
)
def test_a_disguise_gives_the_plain_word_and_a_signal(word):
    reading = html(f"buy {word} now")
    assert reading.terms.words == [b"buy", b"viagra", b"now"]
    assert reading.features.signal("disguised")


@pytest.mark.parametrize(
    "text",
    [
        "<b>Viagra</b> now",
        "привет, world",
        "caf&eacute; &#8364;5",
        "preview &zwnj;&nbsp;&zwnj;",
        "👩‍💻 می‌خواهم",
    ],
)
def test_ordinary_text_is_no_disguise(text):
    assert not html(text).features.signal("disguised")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t WAIT—ÉTÉ: $5, 20€!", "don't wait été $ 5 20 € !"),
        ("免费发票。abc", "免费 费发 发票 abc"),
        ("無料です", "無料 料で です"),
        ("สวัสดี", "สวั วัส ัสด สดี"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
    ],
)
def test_splitting(text, words):
    assert [word.decode() for word in split_words(text)] == words.split()
