import pytest

from spamd.mail.html import SEAM, Link, read_html


def shown(html):
    return read_html(html).text.replace(SEAM, "").split()


@pytest.mark.parametrize(
    "hidden",
    [
        '<div style="display:none">x</div>',
        '<div style="DISPLAY : none !important"><div><b>x</b></div>x</div>',
        '<div style="display:/**/none">x</div>',
        "<span hidden>x</span>",
        '<p style="visibility:hidden">x</p>',
        '<span style="font-size:0">x</span>',
        '<span style="font-size:1px">x</span>',
        '<span style="font: 0/0 a">x</span>',
        '<font size="0">x</font>',
        '<span style="opacity:0.0">x</span>',
        '<div style="max-height:0;overflow:hidden">x</div>',
        '<div style="position:absolute;left:-9999px">x</div>',
        '<font color="white">x</font>',
        '<font color="FFFFFE">x</font>',
        '<span style="color:rgb(255, 255, 255)">x</span>',
        '<span style="color:transparent">x</span>',
        '<span style="color:teal;background-color:teal">x</span>',
        '<table bgcolor="#102030"><tr><td style="color:#102030">x</td></tr></table>',
        '<style>.q, #r {display:none}</style><p class="p Q">x</p><p id=r>x</p>',
        "<!-- x > x -->",
        "<title>x</title><script>if (a<b) x</script><style>x{}</style>",
    ],
)
def test_hidden_text_is_not_shown(hidden):
    assert shown(f"<p>before</p> {hidden} <p>after</p>") == ["before", "after"]


@pytest.mark.parametrize(
    "html",
    [
        '<td bgcolor="navy"><font color="white">x</font></td>',
        '<td background="a.png"><font color="white">x</font></td>',
        '<td style="background:#fff url(a.png)"><font color="white">x</font></td>',
        '<div style="font-size:0"><p style="font-size:14px">x</p></div>',
        '<style>@media print {.q {display:none}}</style><p class="q">x</p>',
        '<style>.q {display:none}</style><p class="q" style="display:block">x</p>',
        '<p style="display:none">hidden<p>x',
        '<img style="display:none">x',
        '<a title="a > b">x</a>',
        "<style-like>x",
        "<![foo]>x",
        "<b>" * 20_000 + "x",
        "</i>" * 20_000 + "x",
        "&#" + "0" * 5000 + "120;",
    ],
)
def test_visible_text_is_shown(html):
    assert shown(html) == ["x"]


def test_blocks_part_words_and_inline_markup_does_not():
    assert shown("<td>one</td><td>t<b></b>w<!-- -->&#111;</td>three<br>four") == [
        "one",
        "two",
        "three",
        "four",
    ]


def test_links_and_images():
    page = read_html(
        '<a href="http://a.example/?x=1&amp;y">see <b>this</b></a> not this <img src=//b.example/i>'
    )
    assert (page.links, page.images) == ([Link("http://a.example/?x=1&y", "see this")], ["//b.example/i"])
