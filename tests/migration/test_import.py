"""What an import does to mail, and what it says of the lines that it leaves out."""

import re
from contextlib import closing

import pytest

from harness import samples
from spamd.engine import Engine, Envelope
from spamd.errors import DataError, NoInputError, UsageError
from spamd.migration.relays import write_relays
from spamd.policy.admin_rules import list_rules
from spamd.policy.preferences import list_entries
from spamd.sender.evidence import UNKNOWN, Evidence

ANN, BOB = "ann@example.org", "bob@example.org"
PROVEN = Evidence(from_authenticated=True)

LOCAL_CF = r"""
required_score 6
whitelist_from friend@a.example *@partner.example  # Two on one line.
welcomelist_from *@*.shop.example news*@paper.example *@gone.example bare.example
unwhitelist_from *@gone.example
whitelist_auth *@bank.example
whitelist_from_rcvd boss@mixed.example mx.mixed.example
welcomelist_from_dkim *@signed.example signer.example
welcomelist_from_spf *@spf.example
blacklist_from pest@b.example *.top *@*.below.example *@both.example *@*.both.example
blocklist_from *@bank.example *@mixed.example pest@partner.example
blocklist_uri_host evil.example holed.example !ok.holed.example
blacklist_subject cheap * pills
all_spam_to abuse@example.org
trusted_networks !198.51.100.129 198.51.100.128/30 203.0.113. 127/8
header LOTTERY Subject =~ /lottery/i
score LOTTERY 7
header SHOUTED Subject =~ m{WINNER}
score SHOUTED 100
header LATER Subject =~ /later/i
score LATER 10
header PAYPAL From:addr =~ /paypal.*\.example$/i
score PAYPAL 6
header NOT_US To !~ /example\.org/
score NOT_US 9
body SMALL /newsletter/i
score SMALL 5.5
body UNSCORED /invoice/i
body FOUR /four sets/
score FOUR 9 9 0 9
body FAR /dear.*money/i
score FAR 9
body __PRIZE /your prize/i
header __BULK X-Mailer =~ /bulk/i
meta BOTH (__PRIZE && __BULK)
score BOTH 8
meta NEGATED (__PRIZE && !__BULK)
score NEGATED 8
uri HOST /^https?:\/\/short\.example\//i
score HOST 6
uri ARCHIVE /\.zip$/i
score ARCHIVE 6
ifplugin Mail::SpamAssassin::Plugin::Unknown
  blocklist_from maybe@c.example
  score SMALL 20
endif
ifplugin Mail::SpamAssassin::Plugin::SPF
  include more/list.txt
else
  blocklist_from never@c.example
endif
"""
SPAMASSASSIN = {
    "init.pre": "loadplugin Mail::SpamAssassin::Plugin::SPF",
    "local.cf": LOCAL_CF,
    "more/list.txt": "blocklist_from included@c.example\ninclude list.txt",
    "zz.cf": "score LATER (-8)",
}
MULTIMAP = r"""
/* old { type = "from"; map = ["commented.example"]; action = "reject"; } */
ALLOWED { type = "from"; map = "$LOCAL_CONFDIR/local.d/allow.map"; prefilter = true; action = "accept"; }
blocked {
  type = "header"; header = "From"; filter = "email:domain:tld"
  map = "file:///etc/rspamd/local.d/block.map"; symbol = "BLOCKED"; score = 20
}
TAGGED { type = from; filter = "email:domain"; map = ["tagged.example"]; score = 8; }
SMALL { type = from; map = ["small.example"]; score = 6.5; prefilter = true; }
RESCORED { type = from; map = ["rescored.example"]; score = 20; }
CAPPED { type = from; map = ["capped.example"]; score = 20; group = "mild"; }
OVERRIDDEN { type = from; map = ["overridden.example"]; action = reject; }
MILD { type = from; map = ["mild.example"]; score = -3; }
SIGNED { type = from; map = ["boss@mixed.example"]; score = -50; require_symbols = "R_DKIM_ALLOW"; }
REMOTE { type = from; map = "https://maps.example/block.map"; action = reject; }
GREY { type = from; map = ["grey.example"]; action = "soft reject"; }
USERS { type = from; filter = "email:user"; map = ["john.doe"]; action = reject; }
.include(try=true; duplicate=merge) "${LOCAL_CONFDIR}/local.d/more.inc"
"""
RSPAMD = {
    "local.d/multimap.conf": MULTIMAP,
    "local.d/more.inc": r"""
        HOSTS { type = ip; map = ["192.0.2.0/24"]; action = reject; }
        SUBJECTS { type = header; header = Subject; regexp = true; map = "$CONFDIR/subject.map"; score = 20; }
        NAMES { type = header; header = from; filter = "email:name"
                map = ["regexp;$CONFDIR/n.map"]; score = 9; }
        LINKS { type = url; map = ["evil.example"]; action = "add header"; }
        TEXT { type = content; filter = "oneline"; regexp = true; map = ['/wire \d+ dollars/i']; score = 9; }
    """,
    "local.d/allow.map": "# Friends.\nfriend@a.example\npartner.example # All there.\n@dead.example\n",
    "local.d/block.map": "b.example\nsub.c.example\nweak.example 0.1\nmixed.example\n",
    "subject.map": "/lottery/i\n/half/i SUBJECTS:0.2\n/("
    + "|".join(f"word{n}x" for n in range(300))
    + ")/\n",
    "n.map": "/^Prize Office$/",
    "local.d/actions.conf": "add_header = 7;",
    "local.d/groups.conf": 'symbols { "RESCORED" { weight = 1; } }\ngroup "mild" { max_score = 2; }',
    "override.d/multimap.conf": 'OVERRIDDEN { type = from; map = ["overridden.example"]; score = 1; }',
}


def written(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def entries(learner, kind, user=""):
    return {each.entry for each in list_entries(learner.config, user) if each.kind == kind}


def reasons(output):
    """By the text of each line that was left out."""
    found = re.findall(r"(?m)^Left out \((.*)\):\n((?:  .*\n)+)", output)
    return {line.partition(": ")[2] or line: why for why, lines in found for line in lines.splitlines()}


def reason(output, start):
    (why,) = (why for text, why in reasons(output).items() if text.startswith(start))
    return why


class Mail:
    def __init__(self, learner):
        self._engine = Engine(learner.config, None)

    def __call__(
        self, sender="x@z.example", subject="Hi", body="Hello", header="", evidence=UNKNOWN, **envelope
    ):
        """Return the action, if a list or a rule decided it."""
        raw = header.encode() + samples.message(subject, body, sender)
        envelope = {"sender": sender.split("<")[-1].strip(">"), "recipients": (ANN,), **envelope}
        decision = self._engine.decide(raw, Envelope(**envelope, evidence=evidence))
        return decision.action if any(re.match("RULE:|.*_LIST", each) for each in decision.reasons) else None

    def close(self):
        self._engine.close()


def imported(learner, source, files):
    """Also check that nothing changes without --apply, or the second time."""
    folder, before = written(learner.folder / source, files), learner.site.config_path.read_text()
    shown = learner.ctl("import", source, folder)
    assert (list_entries(learner.config, None), list_rules(learner.config)) == ([], [])
    assert learner.site.config_path.read_text() == before
    assert learner.ctl("import", source, folder, "--apply").startswith(shown.partition("Nothing was")[0])
    stored = list_entries(learner.config, None), list_rules(learner.config), learner.config
    assert "There is nothing to add" in learner.ctl("import", source, folder, "--apply")
    assert (list_entries(learner.config, None), list_rules(learner.config), learner.config) == stored
    return shown


def test_spamassassins_lists_and_rules_are_never_wider_than_they_were(learner):
    output = imported(learner, "spamassassin", SPAMASSASSIN)
    assert entries(learner, "allow") == {"friend@a.example", "@partner.example"}
    assert entries(learner, "block") == {
        *("pest@b.example", "*.top", "@both.example", "*.both.example", "@bank.example", "included@c.example")
    }
    assert learner.config.dns.relays == ("198.51.100.128", "198.51.100.130/31", "203.0.113.0/24")
    assert learner.config.milter.trusted_networks == ()
    for start, why in {
        "welcomelist_from *@gone.example": "took it back",
        "welcomelist_from bare.example": "matched no mail",
        "whitelist_from_rcvd": "only to mail from one relay",
        "welcomelist_from_dkim": "one DKIM signer",
        "welcomelist_from_spf": "SPF pass",
        "blocklist_from *@mixed.example": "local.cf:7 allowed, and that line is left out",
        "blocklist_from pest@partner.example": "allowed this sender too",
        "blocklist_uri_host holed.example": "no exceptions",
        "all_spam_to": "policy.never_filter",
        "header LATER": "only added 2 to the score, and spam needed 6",
        "header NOT_US": "one named header",
        "body SMALL": "only added 5.5",
        "body UNSCORED": "only added 1 ",
        "body FOUR": "only added 0 ",
        "body FAR": "across paragraphs",
        "meta NEGATED": "nothing but &&",
        "uri ARCHIVE": "more of a link than its host",
        "blocklist_from maybe@": "under a condition",
        "blocklist_from never@": "skipped it too",
        "include list.txt": "include each other",
    }.items():
        assert why in reason(output, start)

    with closing(Mail(learner)) as mail:
        assert [mail(subject=each) for each in ("A Lottery", "WINNER", "Cheap red pills")] == ["tag"] * 3
        assert [mail(subject=each) for each in ("winner", "later")] == [None] * 2
        assert mail("friend@a.example", "A Lottery") == "accept"
        assert [mail(each) for each in ("x@paypal-x.example", "Paypal <x@z.example>")] == ["tag", None]
        assert [mail(each) for each in ("X <x@a.below.example>", "x@below.example")] == ["tag", None]
        assert [mail(body="Your prize", header=each) for each in ("X-Mailer: Bulk\n", "")] == ["tag", None]
        hosts = ("short.example", "www.evil.example", "notshort.example", "ok.holed.example")
        assert [mail(body=f"See https://{each}/a") for each in hosts] == ["tag", "tag", None, None]
        assert [mail("x@bank.example", evidence=each) for each in (PROVEN, UNKNOWN)] == [
            "accept",
            "quarantine",
        ]
        senders = ("x@a.shop.example", "news1@paper.example", "x@shop.example", "x@paper.example")
        assert [mail(each, evidence=PROVEN) for each in senders] == ["accept", "accept", None, None]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("blacklist_from a@b.example\nscore USER_IN_BLACKLIST 3", "only added 3"),
        ("blacklist_from *@*", "would match all mail"),
        ("blacklist_from *@b.example\nwhitelist_from boss@*", "allowed, and that line is left out"),
        ("whitelist_from boss@*", "names no one domain"),
        ("header X From:addr =~ /\\s/\nscore X 9", "around the address"),
        ("header X Subject =~ /^.{0,8}$/\nscore X 9", "counts bytes"),
        ("header X Received =~ /^from 1/\nscore X 9", "all Received headers"),
        ("trusted_networks 0.0.0.0/0", "trusts every host"),
    ],
)
def test_what_would_be_harsher_or_wider_adds_nothing(learner, text, why):
    output = learner.ctl("import", "spamassassin", written(learner.folder, {"local.cf": text}) / "local.cf")
    assert why in reason(output, text.partition("\n")[0])
    assert "nothing to add" in output


def test_a_users_preferences_reach_that_user_alone(learner):
    text = "blacklist_from a@b.example\nwhitelist_auth *@c.example\nbody X /cheap/\nscore X 9"
    text += "\ntrusted_networks 10/8"
    written(learner.folder, {"example.org/ann/.spamassassin/user_prefs": text, "loose/user_prefs": text})
    learner.ctl("import", "spamassassin", learner.folder / "example.org/ann/.spamassassin", "--apply")
    assert [each[:3] for each in list_entries(learner.config, None)] == [(ANN, "a@b.example", "block")]
    assert (list_rules(learner.config), learner.config.dns.relays) == ([], ())
    for path in (learner.folder / "loose", learner.folder / "loose/user_prefs"):
        with pytest.raises(UsageError, match="--user"):
            learner.ctl("import", "spamassassin", path, "--apply")
    learner.ctl("import", "spamassassin", path, "--user", BOB, "--apply")
    assert entries(learner, "block", BOB) == {"a@b.example"}


def test_a_user_cannot_have_anothers_lists_read_into_theirs(learner):
    anns, bobs = (learner.folder / f"example.org/{name}/.spamassassin/user_prefs" for name in ("ann", "bob"))
    written(learner.folder, {anns: f"include {bobs}", bobs: "whitelist_from friend@a.example"})
    assert "--user" in reason(learner.ctl("import", "spamassassin", anns, "--apply"), "include")
    anns.unlink()
    anns.symlink_to(bobs)
    with pytest.raises(NoInputError, match="symbolic link"):
        learner.ctl("import", "spamassassin", anns.parent, "--apply")
    assert list_entries(learner.config, None) == []


def test_what_the_admin_has_decided_since_stays(learner):
    learner.ctl("allow", "add", "a@b.example")
    learner.ctl("rule", "add", "MINE", "--action", "reject", "--subject", "other text")
    text = "blacklist_from a@b.example\nbody MINE /cheap/\nscore MINE 9"
    output = learner.ctl(
        "import", "spamassassin", written(learner.folder / "sa", {"local.cf": text}), "--apply"
    )
    assert "on the allow list, and stays" in reason(output, "blacklist_from")
    assert "another rule named MINE" in reason(output, "body MINE")


def test_rspamds_maps_are_never_wider_than_they_were(learner):
    output = imported(learner, "rspamd", RSPAMD)
    assert entries(learner, "allow") == {"friend@a.example", "@partner.example"}
    assert entries(learner, "block") == {"*.b.example", "192.0.2.0/24"}
    for start, why in {
        "@dead.example": "matched no mail",
        "sub.c.example": "one registered domain",
        "weak.example": "only added 2 ",
        "mixed.example": "that line is left out",
        "/half/": "only added 4 ",
        "SMALL": "only added 6.5 to the score, and spam needed 7",
        "RESCORED": "only added 1 ",
        "CAPPED": "only added 2 ",
        "OVERRIDDEN": "only added 1 ",
        "MILD": "only lowered the score by 3",
        "SIGNED": "require_symbols",
        "REMOTE": "never fetched",
        "GREY": "no action like soft reject",
        "USERS": "email:user",
    }.items():
        assert why in reason(output, start)

    with closing(Mail(learner)) as mail:
        subjects = ("Lottery", "word299x", "WORD299X", "half")
        assert [mail(subject=each) for each in subjects] == ["quarantine", "quarantine", None, None]
        assert [mail(each) for each in ("x@tagged.example", "x@a.tagged.example")] == ["tag", None]
        names = ('"Prize Office" <x@z.example>', "The Prize Office <x@z.example>")
        assert [mail(each) for each in names] == ["tag", None]
        assert [mail(body=f"https://{each}/") for each in ("evil.example", "a.evil.example")] == ["tag", None]
        assert mail(body="Please wire 500\ndollars") == "tag"


@pytest.mark.parametrize("text", ["A { type = from;", "A { map = [1, 2 }", 'A { type = "from; }', "}", "A ="])
def test_a_broken_multimap_is_refused_with_its_line(learner, text):
    with pytest.raises(DataError, match=r"multimap\.conf:2: "):
        learner.ctl("import", "rspamd", written(learner.folder / "rspamd", {"multimap.conf": f"\n{text}"}))


@pytest.mark.parametrize(
    "dns",
    [
        "",
        "dns:\n",
        "dns: {}\n",
        "dns: {checks: false}\n",
        "dns:\n    lists: []  # Mine.\n",
        "dns:\n  relays: [192.0.2.9]  # Mine.\n",
        "dns:\n  relays:\n    - 192.0.2.9\n  # Mine.\n  checks: false\n",
    ],
)
def test_relays_are_written_into_any_layout_of_the_config(learner, dns):
    path = learner.site.config_path
    path.write_text(text := f"# Mine.\n{dns}profile: cautious\n")
    path.chmod(0o640)
    before = learner.config
    write_relays(path, before, ["2001:db8::/32"])
    assert learner.config.dns.relays == (*before.dns.relays, "2001:db8::/32")
    assert (path.read_text().count("# Mine."), path.stat().st_mode & 0o777) == (text.count("# Mine."), 0o640)
