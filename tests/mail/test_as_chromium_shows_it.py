"""Our lists of hidden and shown text, against the pixels that a browser draws."""

import io
import re
from urllib.parse import quote

import matplotlib.image
import pytest

from harness.chromium import chromium
from spamd.mail.html.declarations import SCREEN_HEIGHT, SCREEN_WIDTH
from tests.mail.pages import HIDDEN, SHOWN

THE_WORD = re.compile(r"(?<![\w-])x(?![\w{(:-])")
WIDTH, HEIGHT = 200, 100
NOTICEABLE_SHADE, LEGIBLE_PIXELS = 0.1, 20


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


def legible(browser, pages):
    """Digits are equally wide, so two numbers in the word's place differ only where they are drawn."""
    tab = browser.new_page(
        viewport={"width": WIDTH, "height": HEIGHT * len(pages)}, java_script_enabled=False
    )
    pictures = []
    for number in ("111", "888"):
        tab.set_content(
            "<body style=margin:0>" + "".join(framed(THE_WORD.sub(number, html)) for html in pages)
        )
        pictures.append(matplotlib.image.imread(io.BytesIO(tab.screenshot())))
    differs = abs(pictures[0] - pictures[1]).max(axis=2) > NOTICEABLE_SHADE
    changed = differs.reshape(len(pages), -1).sum(axis=1)
    return [html for html, pixels in zip(pages, changed, strict=True) if pixels >= LEGIBLE_PIXELS]


def framed(html):
    """The top left corner of a screen of its own."""
    return (
        f'<div style="height:{HEIGHT}px;overflow:hidden"><iframe src="data:text/html,{quote(html)}" '
        f"width={SCREEN_WIDTH} height={SCREEN_HEIGHT} style=border:0></iframe></div>"
    )


def test_chromium_shows_none_of_the_hidden(browser):
    assert legible(browser, HIDDEN) == []


def test_chromium_shows_all_of_the_shown(browser):
    # A picture from the network, which we take to be dark enough, cannot be loaded here.
    pages = [html for html in SHOWN if "a.png" not in html]
    assert legible(browser, pages) == pages
