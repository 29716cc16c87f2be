"""No attachment makes its reader's work grow faster than its size.

Each shape repeats a piece of a format up to the most that is read. The measure is this thread's CPU time,
which leaves out other processes. The bound is far above any linear reader, and far below a quadratic one.
"""

import struct
import time
import zlib

import pytest
from compressed_rtf import compress
from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.mail.walk import read_message
from spamd.sender.hops import read_hop
from tests.mail.test_attachments import mapi, signed, winmail, with_files
from tests.properties import FUZZ_EXAMPLES, PROPERTY

SIZE = 700_000
MOST_CPU_SECONDS = 3
SIGNED_DATA, DATA = (bytes.fromhex(f"06092a864886f70d01070{kind}") for kind in (2, 1))


def repeated(piece, size=SIZE):
    return piece * (size // len(piece))


def ber(tag, content):
    return struct.pack("!BBI", tag, 0x84, len(content)) + content


def signed_data(*parts):
    return ber(0x30, SIGNED_DATA + ber(0xA0, ber(0x30, b"\2\1\1\x31\0" + ber(0x30, b"".join(parts)))))


def rich_text(body):
    return winmail(mapi(0x1009, compress(b"{\\rtf1" + body[:20_000], compressed=False)))


LONG_IDENTIFIER = ber(6, repeated(b"\xff") + b"\1")
SHAPES = {
    "identifier.p7m": lambda: ber(0x30, LONG_IDENTIFIER),
    "inner-identifier.p7m": lambda: signed_data(LONG_IDENTIFIER),
    "wrapped-identifier.p7m": lambda: signed_data(SIGNED_DATA, ber(0xA0, ber(4, ber(0x30, LONG_IDENTIFIER)))),
    "pieces.p7m": lambda: signed_data(DATA, b"\xa0\x80\x24\x80" + repeated(b"\4\1a")),
    "signed-again.p7m": lambda: signed(with_files(("a.p7m", signed(repeated(b"a\n", SIZE // 2))))),
    "streams.pdf": lambda: repeated(b"/ObjStm stream\n" + zlib.compress(repeated(b"/URI("))),
    "values/winmail.dat": lambda: winmail((0x9003, struct.pack("<IHHI", 1, 0x1003, 1, 2**31) + bytes(SIZE))),
    "attributes/winmail.dat": lambda: winmail(*[mapi(0x1000, b"a")] * (SIZE // 40)),
}
# For each reader: how its content is wrapped, and the pieces that it takes an interest in.
FORMATS = {
    "a.ics": (b"BEGIN:VCALENDAR\nSUMMARY".__add__, b';|:|=|"|,|\\|^|<|a|X-ALT-DESC|\n| '),
    "a.p7m": (signed_data, DATA + b"|\x30\x80|\x24\x80|\4\0|\6\x7f|\x1f|\xff|\0"),
    "a.pdf": (b"%PDF".__add__, b"/URI|/ObjStm|stream|(|)|<|\\|0|a|\n| "),
    "a.html": (bytes, b'<script|<a|<svg|<|>|</|onload|=|"|http://|a|type=| '),
    "a.zip": (bytes, b"PK\3\4|PK\1\2|\xff\xff|\x08\0|.zip|\0"),
    "a.eml": (bytes, b"Content-Type: message/rfc822\n|\n|--b\n|a:|=?| "),
    "winmail.dat": (rich_text, rb"{|}|\|\*|\fonttbl|\par|\'6|;|a|1"),
    "mapi/winmail.dat": (lambda block: winmail((0x9003, block)), b"\0|\1\0|\2\1|\x1f\x10|\xff"),
}


def cpu_seconds(name, content):
    raw = with_files((name.rpartition("/")[2], content))
    started = time.thread_time()
    read_message(raw)
    return time.thread_time() - started


@pytest.mark.parametrize("name", SHAPES)
def test_a_known_costly_shape(name):
    assert cpu_seconds(name, SHAPES[name]()) < MOST_CPU_SECONDS


@pytest.mark.parametrize("name", FORMATS)
@settings(PROPERTY, max_examples=FUZZ_EXAMPLES // 50 or 15)
@given(data=st.data())
def test_any_piece_repeated(name, data):
    wrap, pieces = FORMATS[name]
    sequences = st.lists(st.sampled_from(pieces.split(b"|")), min_size=1, max_size=4).map(b"".join)
    start, piece = data.draw(st.just(b"") | sequences), data.draw(sequences)
    assert cpu_seconds(name, wrap(start + repeated(piece))) < MOST_CPU_SECONDS


@pytest.mark.parametrize("piece", [" by", " for", " (client cn ", " ("])
def test_received_headers_that_repeat_a_word(piece):
    header, began = "from a.example (a.example [192.0.2.1])" + repeated(piece, 4000), time.thread_time()
    assert {read_hop(header).address for _ in range(300)} == {"192.0.2.1"}
    assert time.thread_time() - began < MOST_CPU_SECONDS
