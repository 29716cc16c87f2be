"""Where we do a library's work ourselves for speed, we must come to its result."""

import dkim
import dns.message
import dns.rrset
from dkim.canonicalization import CanonicalizationPolicy
from hypothesis import given
from hypothesis import strategies as st

from spamd.sender import domains, signatures, wire
from tests.properties import PROPERTY, damaged

NAMES = ["a.example", "b.example", "c.example"]
TERMS = [
    *"all ip4:192.0.2.25 ip4:192.0.2.0/28 ip4:192.0.2.99/24 ip6:2001:db8::/32 ip6:2001:db9::1".split(),
    *"ip4:192.0.2.025 ip4:192.0.2.0/33 ip4:192.0.2.0/0 ip4:::1 ip6:192.0.2.25 ip6:::ffff:192.0.2.25".split(),
    *(f"include:{name}" for name in (*NAMES, "none.example")),
]
RECORDS = st.lists(st.tuples(st.sampled_from(["", "", "-", "~", "?"]), st.sampled_from(TERMS)), max_size=4)


class Zone(dict):
    def lookup(self, name, kind):
        return wire.DnsAnswer((self[name],)) if name in self else wire.NO_SUCH_NAME

    glance = lookup

    def prefetch(self, names, kind):
        pass


@PROPERTY
@given(st.tuples(RECORDS, RECORDS, RECORDS), st.sampled_from(["192.0.2.25", "192.0.3.1", "2001:db8::25"]))
def test_plain_spf_records_give_what_pyspf_gives(records, client):
    texts = (" ".join(["v=spf1", *map("".join, terms)]).encode() for terms in records)
    asked = Zone(zip(NAMES, texts, strict=True)), client, "ann@a.example", "mail.a.example"

    assert domains.spf_result(*asked) == domains._SpfQuery(*asked).check()[0]


VALUES = st.lists(st.sampled_from([b" ", b"\t", b"\r\n ", b"a", b":", b"; b=", b"bh=", b"+/=", b"\xff"]))
FIELDS = st.tuples(
    st.sampled_from([b"From", b"to", b"TO"]), VALUES.map(lambda bits: b"".join(bits) + b"\r\n")
)


class Hashed(bytearray):
    update = bytearray.extend


@PROPERTY
@given(st.lists(FIELDS), st.lists(st.sampled_from([b"from", b"to", b"cc"])), FIELDS, st.booleans())
def test_headers_are_hashed_as_dkimpy_hashes_them(fields, names, signature, relaxed):
    form, theirs = CanonicalizationPolicy.from_c_value(b"relaxed" if relaxed else b"simple"), Hashed()
    dkim.hash_headers(theirs, form, form.canonicalize_headers(fields), names, signature, {})

    assert signatures.signed_headers(fields, names, signature, relaxed) == theirs


def reply_with(*exchangers):
    reply = dns.message.make_response(dns.message.make_query("a.example", "MX"))
    reply.answer.append(dns.rrset.from_text("a.example.", 60, "IN", "MX", *exchangers))
    return reply.to_wire(want_shuffle=False)


REPLY = reply_with("10 MX.a.example.", "20 two.mx.a.example.", r"30 a\.b\255.example.", "0 .")
QUESTION = wire.question_wire("a.example", "MX")


def test_names_are_read_through_pointers_and_odd_ones_are_escaped():
    answer, ttl = wire.read_reply(REPLY, QUESTION, "MX")

    assert answer.records == (
        (10, "mx.a.example"),
        (20, "two.mx.a.example"),
        (30, r"a\.b\255.example"),
        (0, ""),
    )
    assert ttl == 60


def test_a_reply_that_is_cut_short_or_runs_in_a_circle_fails():
    reply = reply_with("10 a.example.")
    circle = reply[:-1] + (len(reply) - 2).to_bytes()

    assert wire.read_reply(REPLY[:-1], QUESTION, "MX") == wire.read_reply(circle, QUESTION, "MX")
    assert wire.read_reply(circle, QUESTION, "MX") == (wire.FAILED, 0)


@PROPERTY
@given(damaged(REPLY))
def test_a_damaged_reply_gives_printable_names_or_none(reply):
    if wire.is_reply_to(QUESTION, reply):
        assert all(name.isprintable() for _, name in wire.read_reply(reply, QUESTION, "MX")[0].records)
