"""Authentication-Results and Received headers, the evidence of stored mail, and the canonical body."""

import pytest
from dkim.canonicalization import Relaxed, Simple
from hypothesis import given, settings
from hypothesis import strategies as st

from spamd.config import Config
from spamd.config.dns import DnsSection
from spamd.mail.headers import read_headers
from spamd.sender import signatures
from spamd.sender.hops import is_generic, read_hop
from spamd.sender.results import Result, authserv_id, header_value, is_forged, results_in
from spamd.sender.trace import evidence_from_trace

TRUSTING = Config(trusted_authserv_ids=("mx.example.org",))
OURS = "Received: from a.example (mail.a.example [192.0.2.25]) by mx.example.org (Postfix) with ESMTPS id 1"
RESULTS = (
    "Authentication-Results: mx.example.org; dkim=pass header.d=a.example; dmarc=pass header.from=a.example"
)


def stored(*headers, config=None, author="ann@a.example"):
    block = "\n".join([*headers, f"From: {author}", "", ""]).encode()
    return evidence_from_trace(read_headers(block)[0], config or Config())


@pytest.mark.parametrize(
    "value",
    [
        '"mx.example.org"; none',
        "(a (b; c)) MX.Example.ORG 1; none",
        "mx.example.org.(x);",
        r'"mx.ex\ample.org"',
    ],
)
def test_every_spelling_of_our_id_is_forged_unless_trusted(value):
    assert is_forged(value, "mx.example.org", Config())
    assert not is_forged(value, "mx.example.org", TRUSTING)
    assert not is_forged(value, "example.org", Config())


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ('dmarc=pass header.from="b.example"', [("dmarc", "pass", "b.example", "")]),
        ("DKIM/1 (x) = (y) Pass header . i = @B.example", [("dkim", "pass", "b.example", "")]),
        ('spf=fail smtp.mailfrom="a; dmarc=pass"@b.example', [("spf", "fail", "b.example", "")]),
        ("spf=none (a (b) ; dmarc=pass \\) ) smtp.helo=b.example", [("spf", "none", "b.example", "")]),
        ('dkim=fail reason="x header.d=c.example" header.d=b.example', [("dkim", "fail", "b.example", "")]),
        ("dkim=pass header.b=ab== header.d=b.example", [("dkim", "pass", "b.example", "")]),
        ("spf=pass smtp.mailfrom=SRS0=x=y@b.example", [("spf", "pass", "b.example", "")]),
        ("auth=pass smtp.auth=dmarc=pass; x-dmarc=pass", []),
    ],
)
def test_results_are_read_as_rfc_8601_says(statement, expected):
    assert results_in(f"mx.example.org; {statement}") == expected


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text('a.=;()"\\ \n@[]1', max_size=30))
def test_no_name_can_write_results_into_our_header(text):
    value = header_value("mx.example.org", [Result("spf", "fail", text)])
    assert authserv_id(value) == "mx.example.org"
    assert [found[:2] for found in results_in(value)] == [("spf", "fail")]
    assert isinstance(results_in(text), list) and read_hop(f"from {text}").address == ""


@pytest.mark.parametrize(
    ("clause", "name", "helo"),
    [
        ("h.example (n.example [192.0.2.25])", "n.example", "h.example"),
        ("h.example (n.example. [192.0.2.25])", "n.example", "h.example"),
        ("h.example (unknown [192.0.2.25])", "", "h.example"),
        ("[198.51.100.1] (unknown [192.0.2.25])", "", "[198.51.100.1]"),
        ("[198.51.100.1] ([192.0.2.25])", "", "[198.51.100.1]"),
        ("[198.51.100.1] by x (unknown [192.0.2.25])", "", "[198.51.100.1] by x"),
        ("h.example (root@n.example [192.0.2.25] (may be forged))", "", "h.example"),
        ("n.example ([192.0.2.25]:4711 helo=h.example)", "n.example", "h.example"),
        ("[192.0.2.25] (helo=[198.51.100.1])", "", "[198.51.100.1]"),
        ("n.example (HELO h.example) (192.0.2.25)", "n.example", "h.example"),
        ("h.example (192.0.2.25)", None, "h.example"),
    ],
)
def test_received_headers_of_common_servers(clause, name, helo):
    hop = read_hop(f"from {clause}\tby mx.example.org with ESMTP id 1")
    assert (hop.address, hop.name, hop.helo, hop.by) == ("192.0.2.25", name, helo, "mx.example.org")


@pytest.mark.parametrize(
    ("name", "generic"),
    [
        ("25.2.0.192.cloud.example", True),
        ("c0000219.isp.example", True),
        ("dsl-77.isp.example", True),
        ("mail-192-0-2-25.shop.example", False),
        ("pool.example", False),
        ("o2.ptr25.shop.example", False),
    ],
)
def test_generic_names(name, generic):
    assert is_generic(name, "192.0.2.25") == generic


def test_results_count_only_above_the_sites_own_received_header():
    assert stored(RESULTS, OURS).authenticated_names == (
        "from:a.example",
        "signer:a.example",
        "net:192.0.2.0/24",
    )
    assert stored(OURS, RESULTS).signals == ("rdns_confirmed", "tls")
    assert stored(RESULTS).signals == ()
    assert stored(OURS, RESULTS, config=TRUSTING).from_authenticated


@pytest.mark.parametrize(
    ("checked", "author", "counts"),
    [
        ('"b.example"', "ann@a.example", False),
        ("a.example", "a@a.example, b@b.example", False),
        ('"a.example"', "a@A.example", True),
    ],
)
def test_a_dmarc_pass_must_be_about_the_author(checked, author, counts):
    header = f'Authentication-Results: "mx.example.org"; dmarc=pass header.from={checked}'
    assert stored(header, config=TRUSTING, author=author).from_authenticated == counts


def test_a_recorded_failure_of_our_own_domain():
    header = "Authentication-Results: mx.example.org; spf=fail; dmarc=fail"
    assert "own_domain_forged" in stored(header, config=TRUSTING, author="bob@example.org").signals
    assert "own_domain_forged" not in stored(header, config=TRUSTING).signals


def test_the_sites_own_hops_are_stepped_over():
    def relay(clause, protocol="ESMTP"):
        return f"Received: from {clause} by store.example.org with {protocol} id 2"

    for clause in ("localhost (localhost [127.0.0.1])", "mx (mx.example.org [198.51.100.1])"):
        assert stored(relay(clause), OURS) == stored(OURS)
    by_greeting = stored(relay("mx.example.org (unknown [198.51.100.1])"), OURS)
    assert (by_greeting.client, by_greeting.authenticated_names) == ("192.0.2.25", ())
    told = Config(dns=DnsSection(relays=("203.0.113.0/24",)))
    assert stored(relay("x.example (x.example [203.0.113.1])"), OURS, config=told) == stored(OURS)
    assert stored(relay("pop.example [203.0.113.1]", "POP3 (fetchmail-6.4)"), OURS).signals == ()


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from([b"a", b".", b" ", b"\t", b"\r\n", b"\r", b"\n"]), max_size=14),
    st.integers(1, 9),
)
def test_the_body_is_canonical_wherever_it_is_cut(parts, size):
    body = b"".join(parts) + b"\r\n" * bool(parts)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(signatures, "_PIECE_BYTES", size)
        for relaxed, form in ((True, Relaxed), (False, Simple)):
            assert b"".join(signatures.canonical_body(body, 0, relaxed)) == form.canonicalize_body(body)


@pytest.mark.parametrize(
    "received",
    [
        'from [192.0.2.25] (helo=a.example) by mx with esmtp (envelope-from <"(authenticated tls"@a.org>)',
        'from a.example (unknown [192.0.2.25]) by mx (Postfix) with ESMTP id 1 for <"a via http"@b.org>',
        'from a (unknown [192.0.2.25]) (Client CN "by x with esmtpa", Issuer "" (not verified)) by mx',
        "from [192.0.2.25] (ident=[198.51.100.1]) by mx with esmtp",
        f"from {'a' * 2000} (unknown [192.0.2.25]) by mx (Postfix) with ESMTP",
    ],
    ids=["sender", "recipient", "certificate", "ident", "greeting"],
)
def test_the_clients_own_words_in_a_received_header_change_nothing(received):
    hop = read_hop(received)
    assert (hop.address, hop.by, hop.by_user, hop.tls) == ("192.0.2.25", "mx", False, None)
