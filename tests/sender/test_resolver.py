"""A resolver that is slow, dead or lying must cost time within bounds, and never a wrong verdict."""

import time
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import pytest

from harness.dns import refusing_resolver
from harness.processes import wait_until
from spamd.config.dns import DnsSection, Zone
from spamd.sender import checker, lists, resolver
from tests.sender.scripted import CLIENT, SERVFAIL, SILENT, ScriptedDns, judging

MAIL = b"From: ann@example.net\n\nHello\n"
ZONE = {
    "example.net": {"TXT": [f"v=spf1 ip4:{CLIENT} -all"], "MX": [(10, "mail.example.net")]},
    "_dmarc.example.net": {"TXT": ["v=DMARC1; p=reject"]},
    "2.0.0.127.list.example": {"A": ["127.0.0.2"]},
}


@pytest.fixture
def dns():
    with ScriptedDns(ZONE) as server:
        yield server


def fail_all(dns, how):
    dns.zone, dns.default = {}, {"*": how}


def test_answers_are_cached_for_their_ttl(dns):
    with judging(dns) as judge:
        first, asked = judge(MAIL), len(dns.asked)
        assert judge(MAIL) == first and len(dns.asked) == asked
        assert {question for question in dns.asked if dns.asked.count(question) > 1} <= {("", "NS")}
    dns.ttl = 0
    with judging(dns) as judge:
        assert "spf_pass" in judge(MAIL).signals
        dns.zone["example.net"] = {"TXT": ["v=spf1 -all"]}
        assert "spf_fail" in judge(MAIL).signals


def test_lookups_start_early_and_side_by_side(dns):
    with judging(dns) as judge:
        fail_all(dns, SILENT)
        judge.begin(MAIL)
        wanted = {("example.net", "TXT"), ("example.net", "MX"), ("_dmarc.example.net", "TXT")}
        wait_until(lambda: wanted | {("25.2.0.192.in-addr.arpa", "PTR")} <= set(dns.asked), "the queries")


@pytest.mark.parametrize("how", [SERVFAIL, SILENT])
def test_a_failing_resolver_leaves_everything_unknown_until_it_is_back(dns, how):
    with judging(dns, timeout_seconds=1) as judge:
        wait_until(lambda: judge.checker.resolver.has_found_a_record, "the first answer")
        zone = dns.zone
        fail_all(dns, how)
        began = time.monotonic()
        found = [judge(MAIL, client=f"203.0.113.{n}") for n in range(30)]
        # Had each waited, it would be 30 s.
        assert time.monotonic() - began < 15
        assert not any(evidence.shows_forgery or evidence.from_unauthenticated for evidence in found)
        assert {signal for evidence in found for signal in evidence.signals} <= {
            "tls",
            "not_to_us",
            "dkim_none",
        }
        assert not judge.checker.health().resolver_ok and found[-1].resolver_failed

        dns.zone, dns.default = zone, None
        wait_until(lambda: "dmarc_pass" in judge(MAIL).signals, "the resolver to be used again")
        assert judge.checker.health().resolver_ok


def test_one_silent_name_costs_only_its_own_check(dns):
    dns.zone["_dmarc.example.net"] = {"TXT": SILENT}
    with judging(dns, timeout_seconds=2) as judge:
        # The second time, all other answers are cached.
        for _ in range(2):
            signals = judge(MAIL).signals
            assert "spf_pass" in signals and "dmarc_pass" not in signals
            assert judge.checker.health().resolver_ok


@pytest.mark.parametrize(("delay", "early"), [(1, 1), (0, 0)], ids=["a slow resolver", "a slow sender"])
def test_only_a_slow_resolver_shortens_the_wait_of_a_crowd(dns, monkeypatch, delay, early):
    monkeypatch.setattr(resolver, "_MOST_LONG_WAITS", 1)
    monkeypatch.setattr(resolver, "_BRIEF_SECONDS", 0.7)
    dns.zone["_dmarc.example.net"], dns.delay = {"TXT": SILENT}, delay
    with ThreadPoolExecutor(2) as pool, judging(dns, timeout_seconds=30) as judge:
        wait_until(lambda: judge.checker.resolver.has_found_a_record, "the probe")
        done, _ = wait([pool.submit(judge, MAIL) for _ in range(2)], 20 if early else 2, FIRST_COMPLETED)
        assert len(done) == early


def test_a_resolver_that_denies_every_name_is_not_believed(dns):
    dns.zone = {}
    with judging(dns) as judge:
        evidence = judge(MAIL)
        assert evidence.signals == () and not judge.checker.health().resolver_ok
        assert evidence.resolver_failed


@pytest.mark.parametrize("knows_the_root", [False, True])
def test_a_resolver_that_begins_to_deny_every_name_is_found_out_at_once(dns, knows_the_root):
    zone = dns.zone = dns.zone | {"example.org": {"MX": [(10, "mx.example.org")]}}
    zone["other.example"] = zone["example.net"]
    other = {"raw": b"From: a@other.example\n\nHello\n", "sender": "a@other.example"}
    with judging(dns) as judge:
        assert not judge(MAIL).resolver_failed
        dns.zone = {"": zone[""]} if knows_the_root else {}
        for evidence in (judge(**other), judge(**other)):
            assert set(evidence.signals) <= {"tls", "not_to_us", "dkim_none"}
            assert evidence.resolver_failed and not evidence.from_unauthenticated
        assert not judge.checker.health().resolver_ok

        dns.zone = zone
        wait_until(lambda: not judge(**other).resolver_failed, "the resolver to be believed again")
        assert "spf_pass" in judge(**other).signals


def test_the_loss_of_our_own_mx_record_does_not_end_the_checks(dns):
    dns.zone, dns.ttl = dns.zone | {"example.org": {"MX": [(10, "mx.example.org")]}}, 0
    with judging(dns) as judge:
        judge(MAIL)
        del dns.zone["example.org"]
        found = [judge(MAIL) for _ in range(5)]
        assert all("spf_pass" in evidence.signals and not evidence.resolver_failed for evidence in found[2:])


def test_a_resolver_that_does_not_know_the_root_is_tested_by_another_record(dns):
    dns.zone[""], dns.ttl = {"NS": SERVFAIL}, 0
    with judging(dns) as judge:
        found = [judge(MAIL) for _ in range(4)]
        assert all("rdns_none" in evidence.signals and not evidence.resolver_failed for evidence in found[2:])


def test_the_next_resolver_takes_over(dns):
    with ScriptedDns({}) as silent:
        fail_all(silent, SILENT)
        with judging(dns, resolvers=(refusing_resolver(), silent.address, dns.address)) as judge:
            assert "dmarc_pass" in judge(MAIL).signals


def test_the_next_resolver_takes_over_from_one_that_denies_every_name(dns):
    with ScriptedDns({}) as denying:
        denying.zone = {}
        with judging(dns, resolvers=(denying.address, dns.address)) as judge:
            assert "dmarc_pass" in judge(MAIL).signals


def test_closing_ends_checks_under_way(dns):
    with judging(dns) as judge:
        fail_all(dns, SILENT)
        check = judge.begin(MAIL)
        judge.checker.close()
        assert check.wait().spf.result == "temperror"


def test_memory_and_sockets_stay_bounded(dns, monkeypatch):
    monkeypatch.setattr(resolver, "_CACHE_BYTES", 20_000)
    with judging(dns) as judge:
        for number in range(100):
            judge(MAIL, sender=f"a@{number}.example")
        assert len(judge.checker.resolver._cache) <= 50 and len(judge.checker.resolver._ports) <= 2


def test_a_list_that_turns_bad_is_caught_at_its_first_hit_and_taken_back_later(dns, monkeypatch):
    monkeypatch.setattr(lists, "_TEST_SECONDS", 0)
    with judging(dns, zones={"mine": Zone("list.example")}) as judge:
        state = lambda: judge.checker.health().lists["mine"].state  # noqa: E731
        assert state() == "ok"
        dns.default = {"A": ["127.0.0.2"]}
        assert "zone_client" not in judge(MAIL).signals and state() == "lists_everyone"
        dns.default = None
        monkeypatch.setattr(checker, "_RETRY_SECONDS", 0)
        monkeypatch.setattr(checker, "_RETEST_SECONDS", 0)
        wait_until(lambda: state() == "ok", "the next test")


def test_the_systems_resolvers_are_the_default(tmp_path, monkeypatch):
    (tmp_path / "conf").write_text(
        "# nameserver 192.0.2.1\nsearch a.example\nnameserver 192.0.2.53\nnameserver\t::1\n"
    )
    monkeypatch.setattr(resolver, "_SYSTEM_CONFIG", tmp_path / "conf")
    assert {host for host, _ in resolver.resolver_addresses(DnsSection())} == {"127.0.0.1"}
    monkeypatch.delenv("SPAMD_RESOLVERS")
    assert resolver.resolver_addresses(DnsSection()) == [("192.0.2.53", 53), ("::1", 53)]


DMARC_CASES = [
    # The records by domain, the author's domain, the domain that passes SPF, and the result.
    ({"a.test": "p=reject"}, "a.test", "x.a.test", "pass"),
    ({"a.test": "p=reject; aspf=s"}, "a.test", "x.a.test", "fail reject"),
    ({"a.test": "p=reject"}, "b.c.d.e.f.g.h.i.j.a.test", "x.a.test", "pass"),
    ({"a.test": "p=reject"}, "a.test", "nota.test", "fail reject"),
    ({"a.test": "P=Reject; sp=quarantine"}, "x.a.test", "z.test", "fail quarantine"),
    ({"a.test": "p=none; sp=none; np=reject"}, "gone.a.test", "z.test", "fail reject"),
    ({"a.test": "p=none; np=reject"}, "x.a.test", "x.a.test", "pass"),
    ({"a.test": "p=reject; t=y"}, "a.test", "z.test", "fail quarantine"),
    ({"a.test": "p=quarantine; pct=10; rf=afrf"}, "a.test", "z.test", "fail none"),
    ({"a.test": "p=quarantine; pct=100"}, "a.test", "z.test", "fail quarantine"),
    ({"a.test": "p=reject", "x.a.test": "p=none; psd=n"}, "x.a.test", "a.test", "fail none"),
    ({"a.test": "p=reject", "x.a.test": "p=none; psd=n"}, "a.test", "x.a.test", "fail reject"),
    ({"test": "p=reject; psd=y"}, "a.test", "z.test", "fail reject"),
    ({"test": "p=reject; psd=y"}, "a.test", "x.a.test", "pass"),
    ({"a.test": "p=maybe; rua=mailto:a@a.test"}, "a.test", "z.test", "fail none"),
    ({"a.test": "p=maybe"}, "a.test", "z.test", "none"),
    ({"a.test": "p=reject|p=none"}, "a.test", "z.test", "none"),
    ({}, "a.test", "a.test", "none"),
]


@pytest.mark.parametrize(("records", "author", "sender", "expected"), DMARC_CASES)
def test_dmarc_walks_the_tree(records, author, sender, expected):
    zone = {
        f"_dmarc.{name}": {"TXT": [f"v=DMARC1; {t}" for t in tags.split("|")]}
        for name, tags in records.items()
    }
    with ScriptedDns(zone | {sender: {"TXT": ["v=spf1 +all"]}}) as dns, judging(dns) as judge:
        header = judge.report(f"From: a@{author}\n\n".encode(), sender=f"a@{sender}").results
    result, *policy = expected.split()
    assert header.partition(";\n\tiprev=")[0].endswith(
        f"dmarc={result} header.from={author}" + "".join(f" policy.dmarc={p}" for p in policy)
    )
    assert len({name for name, _ in dns.asked if name.startswith("_dmarc")}) <= 9
