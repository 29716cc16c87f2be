"""The admin's rules: what is typed, what it matches, and what it outranks."""

import base64
import json
import shlex
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path

import pytest
from click.testing import CliRunner

from harness import samples
from harness.samples import message
from spamd.cli import ctl
from spamd.cluster.fetching import fetch
from spamd.config import Config
from spamd.config.checking import config_from
from spamd.engine import Engine, Envelope
from spamd.errors import ConfigError, SpamdError, UsageError
from spamd.features import extract
from spamd.metrics.decision_log import DecisionLog, LoggedDecision
from spamd.policy.admin_rules import rule_from
from spamd.policy.lists import ClaimedSender
from spamd.policy.matching import RuleSet
from spamd.quarantine.maildir import Record
from spamd.quarantine.spool import Holder
from spamd.recipients import directory
from spamd.sender.evidence import UNKNOWN, Evidence
from spamd.store.backlog import flush_backlog
from spamd.store.database import database_path, writing
from tests.learning.learner import delivered
from tests.mail.test_files import PROGRAM, mail, part, zipped

ANN, BOB = "ann@example.org", "bob@example.org"
PROVEN, FORGED = Evidence(from_authenticated=True), Evidence(("dmarc_fail",), from_unauthenticated=True)


def rule(typed, action="quarantine"):
    words, conditions = shlex.split(typed), {}
    for key, text in zip(words[::2], words[1::2], strict=True):
        conditions.setdefault(key, []).append(text)
    return rule_from(action, conditions)


def verdict(rules, raw, evidence=UNKNOWN, to="ann+news@example.org"):
    parsed = extract(raw, with_content=True)
    origin = ClaimedSender(parsed.senders, "bounce@mailer.example", client="192.0.2.7", evidence=evidence)
    return RuleSet(rules.items()).verdicts(parsed, origin, [to], str, time.time()).get(to)


def html(page):
    return message(body=page, headers={"Content-Type": "text/html; charset=utf-8"})


def encoded(text, charset):
    headers = {"Content-Type": f"text/plain; charset={charset}", "Content-Transfer-Encoding": "base64"}
    return message(body=base64.b64encode(text.encode(charset)).decode(), headers=headers)


def links(numbers):
    return "".join(f"https://site{number}.example/\n" for number in numbers)


MATCHES = [
    ("subject 'Parcel  Waiting'", message("Your PARCEL\n\twaiting")),
    ("subject 'Subject: “parcel”'", message("=?utf-16?b?//5wAGEAcgBjAGUAbAA=?=")),
    ("subject =?utf-8?q?gr=C3=BC=C3=9Fe?=", message("GRÜSSE")),
    *(
        ("subject paypal", message(each))
        for each in ("Раураl", "𝐏𝐚𝐲𝐏𝐚𝐥", "pay\u200bpa1", "PayPaI", "Päypał", "ᴘᴀʏᴘᴀʟ")
    ),
    ("subject linkedin", message("LinkedIn")),
    ("subject 'ваш счёт'", message("ВАШ СЧЕТ")),
    ("header 'X-Priority: 1'", message(headers={"X-Priority": "1"})),
    ("subject 請求", message("本日の請求書です")),
    ('subject "don\'t wait"', message("Don’t\xa0wait")),
    ("subject '$5.00 (net)'", message("Pay $5.00 (net)")),
    (r"subject '/^invoice \d+$/i'", message("Invоice 42")),
    ("subject /счёт|bill/", message("ВАШ СЧЁТ")),
    ("subject /^$/", b"From: a@example.net\n\nHello\n"),
    ("body 'gift card'", html("<p>Buy a g<b>if</b>t<span style='display:none'>x</span>&nbsp;<br>c&#97;rd")),
    ("body 'ваш счёт'", encoded("Вот ваш\nсчёт", "koi8-r")),
    ("body 'gift card'", message(body="word " * 20_000 + "gift card " + "word " * 20_000)),
    ("body gift body /card/", message(body="A card as a gift")),
    ("header 'X-Mailer: bulk'", b"X-Mailer: Other\n" + message(headers={"x-mailer": "=?utf-8?q?BulkSend?="})),
    ("header X-Campaign", message(headers={"X-Campaign": ""})),
    ("header 'Return-Path: @mailer.example'", message()),
    ("from 'Eve <EVE@bücher.example>'", message(sender="eve+1@xn--bcher-kva.example")),
    ("from example.net", message(sender="Eve <eve@Example.NET>")),
    ("from %@example.net", message(sender="eve@example.net")),
    ("from *.top", message(sender="eve@mail.shop.top")),
    ("from boss@example.org", message(sender='"boss@example.org" <eve@example.net>')),
    ("from Amazon.com", message(sender='"Amazon.com Support" <eve@example.net>')),
    ("from 'it support'", message(sender="=?utf-8?q?IT_Supp=D0=BErt?= <eve@example.net>")),
    ("from billing*@*", message(sender="billing7@example.net")),
    (r"from '/^\d+@/'", message(sender="Eve <123@example.net>")),
    ("to ann@example.org", message()),
    ("to example.org subject hello", message()),
    ("to ann*@*", message()),
    ("link hxxps://evil[.]example/", html("<a href='https://login.EVIL.example/x'>bank.example</a>")),
    ("link bit.ly", message(body="See https://bit.ly/x")),
    ("link .top", message(body="See www.shop.top")),
    ("link 192.0.2.9", message(body="See http://192.0.2.9/x")),
    (
        "link evil.example",
        message(body="https://x.safelinks.protection.outlook.com/?url=https%3A%2F%2Fevil.example"),
    ),
    ("link site150.example", message(body=links(range(300)))),
    (r"link '/^login-\w+\./'", message(body="See https://login-bank.example/x")),
    *(
        (f"attachment '{each}'", mail(part("Scan 1.ISO", b"")))
        for each in ("*.iso", ".iso", "ISO", "*.{img,iso}", "scan ?.*")
    ),
    ("attachment *.exe", mail(part("a.zip", zipped({"a.pdf": PROGRAM})))),
    ("attachment *.exe", mail(part("=?utf-8?q?a=E2=80=AEfdp.exe?=", b""))),
    ("attachment application/pdf", mail(part("a", b"%PDF-1.7"))),
    ("attachment * from example.net", mail(part("a", b""))),
    (
        "attachment *.js",
        b"Content-Type: text/plain; name=a.js\nContent-Disposition: inline; filename=a.txt\n\n1\n",
    ),
    ("attachment *.js", b"Content-Type: text/plain; name=a.js\n\n1\n"),
    ("client 192.0.2.0/24", message()),
    ("client [192.0.2.7]", message()),
]
MISSES = [
    ("subject parcel", message(body="parcel")),
    ("subject /parcel/", message(body="parcel")),
    ("body hello header X-Mailer:", message(headers={"X-Mailer": "hello"})),
    ("subject fail", message("FALL SALE")),
    ("subject a.c", message("abc")),
    ("subject hello body absent", message()),
    ("body 'gift card'", html("<p>Hello<p style='display:none'>gift card")),
    ("body table", html("<table><td>Hello")),
    ("header 'X-Mailer: bulk'", message(headers={"X-Other": "bulk"})),
    ("header X-Campaign:", message()),
    ("from example.net", message(sender="eve@example.net.evil.example")),
    ("from eve@example.net", message(sender="steve@example.net")),
    ("to bob@example.org", message(to=BOB)),
    ("link evil.example", message(body="https://notevil.example/evil.example")),
    ("attachment *.iso", mail(part("a.iso.txt", b"1"))),
    ("attachment *zip*", mail(part("a.txt", b"1", "application/zip"))),
    ("attachment * from example.net", mail()),
    ("client 192.0.2.8/29", message()),
    ("client 2001:db8::/32", message()),
]


@pytest.mark.parametrize(
    ("typed", "raw"), MATCHES + MISSES, ids=lambda value: value if isinstance(value, str) else ""
)
def test_what_a_rule_matches(typed, raw):
    found = verdict({"r": rule(typed)}, raw)
    assert (found and found[:3]) == (("quarantine", ("r",), False) if (typed, raw) in MATCHES else None)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("", "no condition"),
        *(
            (f"subject '{each}'", "all mail")
            for each in ("", " \u200b", "*", "//", "/.*/", "/./", "/a|/", "/x?/")
        ),
        ("subject *invoice*", "needs no *"),
        ("subject 'one|other'", "between slashes"),
        ("subject re", r"write /\bre\b/"),
        ("body я", "most mail"),
        ("body /a/g", "needs no flags"),
        ("body '/a[0-9]+'", "between slashes"),
        ("body /(a/", "no RE2 pattern"),
        (r"body '/(a)\1/'", "back-references"),
        ("body '/win $500/'", r"write \^ or \$"),
        (r"body '/a\nb/'", "never match"),
        ("body '/a[ab]{200}c[ab]{1,99}/'", "too large"),
        ("header bulk", "NAME: TEXT"),
        ("header 'no colon here'", "NAME: TEXT"),
        ("header Date:", "all mail"),
        ("header 'X-Spam-Flag: YES'", "deleted"),
        *((f"from {each}", "all mail") for each in ("*", "*@*", "@", "/@/")),
        ("from 192.0.2.7", "`client`"),
        ("from 'a@example.net, b@example.net'", "a rule for each"),
        ("from a@example.net from b@example.net", "a rule for each"),
        ("to ann", "ann@*"),
        ("link https://docs.example.com/forms/1", "write docs.example.com"),
        *((f"link {each}", "not one domain") for each in ("*", "evil", "eve@example.net", "192.0.2.0/24")),
        ("attachment *", "any file"),
        ("attachment '*.iso, *.img'", "*.{iso,img}"),
        ("attachment invoice", "*invoice*"),
        ("attachment docs/a.js", "own name"),
        ("client 0.0.0.0/0", "all mail"),
        ("client mail.example.net", "192.0.2.0/24"),
    ],
)
def test_what_could_never_match_or_would_match_everything_is_refused(typed, advice):
    with pytest.raises(UsageError) as refusal:
        rule(typed)
    assert advice in str(refusal.value)


@pytest.mark.parametrize(
    "typed", ["subject hello", "from 'The Boss'", "from /@example.net/", "link example.net"]
)
def test_an_accept_rule_needs_more_than_anyone_can_type(typed):
    with pytest.raises(UsageError, match="accept rule also needs"):
        rule(typed, "accept")


@pytest.mark.parametrize(
    ("typed", "sender", "accepted_with"),
    [
        ("from example.net", "a@example.net", [PROVEN]),
        ("from example.net", "eve@evil.example, a@example.net", []),
        ("from example.net", '"a@example.net" <eve@evil.example>', []),
        ("from example.net to example.org", "a@example.net", [PROVEN, UNKNOWN]),
        ("from example.net client 192.0.2.7", "a@example.net", [PROVEN, UNKNOWN, FORGED]),
    ],
)
def test_the_harshest_rule_wins_unless_an_accept_rule_holds(typed, sender, accepted_with):
    rules = {action: rule("subject hello", action) for action in ("tag", "reject", "quarantine")}
    rules["accept"] = rule(typed, "accept")
    for evidence in (PROVEN, UNKNOWN, FORGED):
        winner = "accept" if evidence in accepted_with else "reject"
        assert verdict(rules, message(sender=sender), evidence)[:2] == (winner, (winner,))


def test_files_that_cannot_be_listed_are_held_but_never_rejected_or_accepted():
    rules = {
        "no": rule("attachment *.exe", "reject"),
        "ok": rule("attachment *.txt to example.org", "accept"),
    }
    damaged = mail(part("a.rar", b"Rar!\x1a\x07\x00damaged" * 9))
    assert verdict(rules, damaged)[:3] == ("quarantine", ("no",), True)
    assert verdict({"no": rule("attachment *.exe subject other")}, damaged) is None


def test_a_mistake_in_the_config_is_refused_with_its_line():
    with pytest.raises(ConfigError, match=r"line 4: policy.rules.x.from: .* all mail"):
        config_from(b"policy:\n  rules:\n    x:\n      from: '*'\n", Path("spamd.yaml"))
    with pytest.raises(ConfigError, match=r"line 2: policy.rules: x: anyone can write"):
        config_from(b"policy:\n  rules:\n    x: {action: accept, subject: hello}\n", Path("spamd.yaml"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("subject:", "has no value"),
        ("subject: []", "has no value"),
        ("subject: #1 prize", "takes '#1 prize' for a comment"),
        ("subject: Büro invoice #4471", "takes '#4471' for a comment"),
        ("subject:\n      - Invoice #4471", "takes '#4471' for a comment"),
        ("subject: 'Invoice #4471' #new", None),
        ("subject: Invoice  # Since Monday.", None),
    ],
)
def test_no_part_of_a_condition_in_the_config_is_lost(line, cause):
    text = f"policy:\n  rules:\n    x:\n      to: example.org\n      {line}\n".encode()
    if cause:
        with pytest.raises(ConfigError, match=f"policy.rules.x.subject: .*{cause}"):
            config_from(text, Path("spamd.yaml"))
    else:
        assert config_from(text, Path("spamd.yaml")).policy.rules["x"].subject[0] in line.split("  ")[0]


def test_a_rule_on_a_recipient_alone_says_that_it_takes_all_their_mail(learner):
    assert "ALL mail to @example.org" in add(learner, "x --action reject --to example.org")
    assert "ALL mail" not in add(learner, "x --action reject --to example.org --subject parcel")


def add(learner, typed):
    return learner.ctl("rule", "add", *shlex.split(typed))


def outcomes(learner, raw, evidence=UNKNOWN, **options):
    engine = Engine(learner.config, None, **options)
    decision = engine.decide(raw, Envelope("", (ANN, BOB), evidence=evidence))
    engine.close()
    return [
        (each.action, *(code for code in each.reasons if code != "NO_MODEL")) for each in decision.outcomes
    ]


def test_a_rule_outranks_users_and_needs_no_model(learner):
    raw = message(sender="eve@example.net")
    learner.site.configure(profile="cautious", policy={"recipients": {ANN: {"allow": ["eve@example.net"]}}})
    learner.learn("ham", raw, "--user", BOB)
    add(learner, "hello --action reject --subject hello")
    assert outcomes(learner, raw) == [("reject", "RULE:hello", "STAFF_ONLY")] * 2
    learner.site.configure(policy={"never_filter": [BOB]})
    assert outcomes(learner, raw)[1] == ("accept", "NEVER_FILTER")


def test_an_accept_rule_outranks_a_block_and_a_tag_rule_does_not(learner):
    learner.site.configure(policy={"block": ["eve@example.net"]})
    add(learner, "all --action tag --subject hello")
    add(learner, f"bob --action accept --to {BOB}")
    assert outcomes(learner, message(sender="eve@example.net")) == [
        ("quarantine", "RULE:all", "BLOCK_LIST"),
        ("accept", "RULE:bob"),
    ]


def test_a_rule_is_capped_and_says_how_to_lift_that(learner):
    learner.site.configure(policy={"harshest_action": "tag"})
    assert "`harshest_rule_action: reject`" in add(learner, "x --action reject --subject hello")
    assert "capped at tag" in learner.ctl("rule", "list")
    assert outcomes(learner, message())[0] == ("tag", "RULE:x", "CAPPED")
    learner.site.configure(policy={"harshest_rule_action": "reject"})
    assert outcomes(learner, message())[0][0] == "reject"
    assert outcomes(learner, samples.gtube())[0] == ("tag", "GTUBE")


def test_mail_that_lacks_proof_only_for_want_of_a_resolver_is_not_lost(learner):
    add(learner, "no --action reject --subject hello")
    add(learner, "ok --action accept --from example.net")
    down = Evidence(resolver_failed=True)
    assert outcomes(learner, message(sender="a@example.net"), down)[0] == ("tag", "RULE:no", "NO_DNS")
    assert outcomes(learner, message(sender="a@other.example"), down)[0][0] == "reject"


def test_the_sites_block_can_be_made_to_bind(learner):
    users = {ANN: {"allow": ["eve@example.net"]}, BOB: {"profile": "cautious"}}
    learner.site.configure(policy={"block": ["example.net"], "allow": ["a@example.net"], "recipients": users})
    raw = message(sender="eve@example.net")
    assert [each[0] for each in outcomes(learner, raw)] == ["accept", "tag"]
    learner.site.configure(policy={"site_block_binds": True})
    assert outcomes(learner, raw) == [("quarantine", "BLOCK_LIST", "STAFF_ONLY")] * 2
    assert outcomes(learner, message(sender="a@example.net")) == [("accept", "ALLOW_LIST")] * 2


def test_what_a_rule_did_is_learned_only_once_a_person_has_judged_it(learner):
    def copies(verdict, tests, seed):
        kind = samples.spam if verdict == "spam" else samples.ham
        return [delivered(raw, verdict).replace(b"tests=none", tests) for raw in kind(1, seed=seed)]

    kept = copies("ham", b"tests=RULE:ok", 1) + copies("spam", b"tests=RULE:no,CAPPED", 1)
    moved, scored = copies("ham", b"tests=RULE:ok", 2), copies("spam", b"tests=none", 2)
    samples.write_maildir(home := learner.folder / "home/alice/Maildir", kept[:1])
    samples.write_maildir(home / ".Junk", kept[1:] + moved + scored)
    learner.site.configure(
        training={
            "ham": [home.parent.parent / "*/Maildir"],
            "spam": [home.parent.parent / "*/Maildir/.Junk"],
        },
        quarantine={"min_free_megabytes": 0},
    )
    held = samples.spam(2, seed=3)
    for number, reasons in enumerate([("RULE:no", "STAFF_ONLY"), ()]):
        record = Record(f"0{number}", time.time(), "quarantine", "", (ANN,), log_odds=5, reasons=reasons)
        Holder(learner.config).hold(record, BytesIO(held[number]))
    learner.train(samples.ham(30), samples.spam(30))
    assert [bool(learner.reasons(raw)) for raw in (*kept, held[0])] == [False] * 3
    assert [bool(learner.reasons(raw)) for raw in (*moved, *scored, held[1])] == [True] * 3


def test_a_rule_holds_to_the_end_of_its_last_day(learner):
    add(learner, "x --action tag --subject hello --until 2090-1-5")
    midnight = time.mktime((2090, 1, 6, 0, 0, 0, 0, 0, -1))
    actions = [
        outcomes(learner, message(), clock=lambda now=now: now)[0][0] for now in (midnight - 60, midnight)
    ]
    assert actions == ["tag", "accept"]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("add x --action tag --subject abc --until 2001-01-01", "has passed"),
        ("add 'my rule' --action tag --subject abc", "parcel-phish"),
        ("add x --action tag --from john.smith", r"write /john\.smith/"),
        ("add x --action tag --link '*.iso'", "`attachment`"),
        ("add bayes --action tag --subject abc", "Sieve"),
        ("add Fixed --action tag --subject abc", "config file"),
        ("remove fixed", "config file"),
        ("remove absent", "no rule named absent"),
    ],
)
def test_a_command_that_cannot_be_done_says_why(site, typed, advice):
    site.configure(policy={"rules": {"fixed": {"subject": "abc"}}})
    done = CliRunner().invoke(ctl.command, ["--config", str(site.config_path), "rule", *shlex.split(typed)])
    assert isinstance(done.exception, SpamdError)
    assert advice in str(done.exception)


@pytest.mark.parametrize("back_end", ["sqlite", "postgresql"])
def test_a_running_engine_follows_the_stored_rules(learner, back_end, request, monkeypatch):
    monkeypatch.setattr(directory, "FRESH_SECONDS", -1)
    if back_end == "postgresql":
        learner.site.configure(database=request.getfixturevalue("postgres").empty_database())
    config, faults = learner.config, []
    engine = Engine(config, None, faults.append)

    def decide():
        if config.database:
            fetch(config)
        return engine.decide(message(), Envelope("", (ANN,)))

    assert decide().action == "accept"
    add(learner, "x --action tag --subject hello")
    assert decide().action == "tag"
    assert "It replaces: --action tag" in add(learner, "X --action quarantine --subject hello")
    log = DecisionLog()
    log.append(LoggedDecision("0a", time.time(), b"identity", decide(), "quarantine"))
    log.flush(config, time.time())
    with writing(config) as db:
        flush_backlog(config, db)
        for name, definition in enumerate(
            ("{", "{}", '{"subject": [""]}', '{"subject": ["hello"], "newer": 1}')
        ):
            db.execute("INSERT INTO rules VALUES (%s, %s, 1)", (f"broken{name}", definition))
    listed = [json.loads(line) for line in learner.ctl("rule", "list", "--json").splitlines()]
    assert [(each["hits"], bool(each["problem"])) for each in listed] == [(1, False), *[(0, True)] * 4]
    decide()
    assert decide().reasons[:2] == ("RULE:X", "STAFF_ONLY")
    assert ["is broken" in fault for fault in faults] == [True] * 4
    learner.ctl("rule", "remove", "x")
    assert decide().action == "accept"
    engine.close()


def test_rules_outlast_a_damaged_database_a_restore_and_a_loss(learner, monkeypatch):
    monkeypatch.setattr(directory, "FRESH_SECONDS", -1)
    learner.site.configure(policy={"rules": {"fixed": {"subject": "other"}}})
    add(learner, "x --action quarantine --subject hello")
    learner.ctl("backup", backup := learner.folder / "backup.tar.gz")
    learner.ctl("rule", "remove", "x")
    learner.ctl("restore", backup)
    engine = Engine(learner.config, None, print)
    assert engine.decide(message()).action == "quarantine"

    path = database_path(learner.site.state_dir)
    for each in path.parent.glob(f"{path.name}*"):
        each.unlink()
    path.write_bytes(b"damaged" * 999)
    assert engine.decide(message()).action == "quarantine"
    assert outcomes(learner, message("Other"), on_fault=print)[0] == ("tag", "RULE:fixed", "NO_HISTORY")
    engine.close()
    path.unlink()
    learner.ctl("allow", "add", "example.com")
    assert outcomes(learner, message())[0][:2] == ("quarantine", "RULE:x")


def test_rules_move_to_postgresql_and_are_restored_there(learner, postgres):
    add(learner, "x --action quarantine --subject hello")
    learner.site.configure(database=postgres.empty_database())
    learner.ctl("move")
    learner.ctl("backup", backup := learner.folder / "backup.tar.gz")
    learner.ctl("rule", "remove", "x")
    learner.ctl("restore", backup)
    assert "--subject hello" in learner.ctl("rule", "list")
    assert outcomes(learner, message())[0][:2] == ("quarantine", "RULE:x")


def test_a_site_without_rules_loads_nothing_for_them(tmp_path):
    assert Engine(Config(state_dir=tmp_path), None).read(message()).content is None
    code = f"""import sys, pathlib, spamd.config as c, spamd.engine as e
e.Engine(c.Config(state_dir=pathlib.Path({str(tmp_path)!r})), None).decide(b"Subject: x")
print({{"re2", "spamd.policy.matching", "spamd.mail.files"}} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_rule_can_spare_allowed_senders(learner):
    learner.site.configure(policy={"recipients": {ANN: {"allow": ["eve@example.net"]}}})
    assert "--unless-allowed" in add(learner, "hello --action tag --subject hello --unless-allowed")
    assert outcomes(learner, message(sender="eve@example.net")) == [
        ("accept", "ALLOW_LIST", "OWN_LIST"),
        ("tag", "RULE:hello"),
    ]
