"""Text from mail stays text in every form of a report."""

import base64
import io
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from rich.console import Console

from spamd.evaluation.report import TCR_AXIS, Axis, Chart, Headline, Report, Table, columns
from spamd.evaluation.report.page import as_page
from spamd.evaluation.report.terminal import print_report

MARKUP = '<script>[red]:cat: $\\x$ %s & "</td>'
CODES = "\x1b[2J\x9b\u202e\udcff"
TEXT = MARKUP + CODES
ROWS = [{"name": TEXT, "x": 1, "tcr": None, "spam": 40}, {"name": "second", "x": 2, "tcr": 1 / 3, "spam": 40}]
PARTS = [
    Table("short", TEXT, [columns.text(TEXT, "name"), columns.TCR], ROWS, TEXT, limit=1),
    Table("more", "Small print", [columns.number("x", "x")], ROWS, detail=True),
    Table("empty", "Nothing", [columns.TCR], []),
    Chart("chart", TEXT, Axis("x", "x"), TCR_AXIS, ROWS, lambda row: row["name"], TEXT),
]
REPORT = Report(TEXT, TEXT, {"name": TEXT}, [Headline(TEXT, TEXT, TEXT)], [TEXT], {TEXT: PARTS})


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.addresses += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_terminal_shows_the_main_tables_as_plain_text():
    output = io.StringIO()
    print_report(REPORT, Console(file=output, width=200))
    text = output.getvalue()
    assert text.count(MARKUP) == 10
    assert text.replace("\n", "").isprintable()
    assert "no errors" in text
    assert not any(hidden in text for hidden in ("second", "Small print", "Nothing"))


def test_a_narrow_terminal_breaks_intervals_and_not_words():
    row = {"name": "quarantine", "recall": 0.5, "recall_low": 0.25, "recall_high": 0.75}
    wide = [columns.text("action", "name"), *[columns.with_interval("recall", "recall", columns.percent)] * 3]
    output = io.StringIO()
    print_report(
        Report("", "", {}, [], [], {"": [Table("", "", wide, [row])]}),
        Console(file=output, width=40),
    )
    assert output.getvalue().split()[5:] == ["quarantine", *["50.00%"] * 3, *["25.00–"] * 3, *["75.00%"] * 3]


def test_json_has_every_row_unrounded_and_unchanged():
    text = REPORT.as_json()
    assert text.isascii()
    assert text.isprintable()
    found = json.loads(text)
    assert found["short"] == found["more"] == found["chart"] == ROWS
    assert found["empty"] == []


@pytest.mark.filterwarnings("ignore:Glyph")
def test_the_page_is_self_contained_and_escapes_everything():
    page = Page(as_page(REPORT).encode().decode())
    assert "script" not in page.tags
    assert page.text.count(MARKUP) == 14
    assert not set(CODES) & set(page.text) - set("[2J")
    (address,) = page.addresses
    picture = ElementTree.fromstring(base64.b64decode(address.removeprefix("data:image/svg+xml;base64,")))
    assert MARKUP in "".join(picture.itertext())


@pytest.mark.parametrize(
    ("form", "value", "expected"),
    [
        (columns.percent, 0.999999, "99.99%"),
        (columns.percent, 0.00001, "0.01%"),
        (columns.percent, 1, "100.00%"),
        (columns.figure, 1234.5, "1,234"),
        (columns.figure, 0.0412, "0.041"),
        (columns.p_value, 1e-9, "<0.001"),
    ],
)
def test_rounding_claims_no_more_than_is_true(form, value, expected):
    assert form(value) == expected
