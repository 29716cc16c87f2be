"""The lines of "From SpamAssassin or rspamd", on Postfix beside a real rspamd."""

import re
from contextlib import contextmanager

from harness import samples
from harness.daemon import Daemon
from harness.debian import unpack
from harness.dns import refusing_resolver
from harness.manual import shown, shown_block
from harness.postfix import Postfix
from harness.processes import LOOPBACK, free_port, running, wait_for_server, wait_until
from spamd.metrics.decision_log import Search, search
from tests.manual.test_commands import ANN, Shell, configure
from tests.migration.test_import import entries, written

RSPAMD = """
options {{
  filters = ""; url_tld = "$DBDIR/endings"; tempdir = "$DBDIR"; hs_cache_dir = "$DBDIR";
  disable_hyperscan = true; task_timeout = 60s; dns {{ nameserver = ["{resolver}"]; }}
}}
lang_detection {{ languages = "$DBDIR/none"; }}
logging {{ type = "console"; level = "warning"; }}
lua = "$DBDIR/start.lua";
modules {{ path = "$SHAREDIR/plugins/multimap.lua"; }}
actions {{ reject = 15; add_header = 6; }}
multimap {{ .include "$DBDIR/local.d/multimap.conf" }}
worker "rspamd_proxy" {{
  bind_socket = "{address}"; milter = true; count = 1;
  upstream "local" {{ default = true; self_scan = true; }}
}}
"""
MULTIMAP = """
PESTS { type = "from"; map = ["pest.example"]; action = "reject"; }
ONE_HALF { type = "header"; header = "Subject"; map = ["dear", "both"]; score = 4; }
OTHER_HALF { type = "header"; header = "Subject"; map = ["both", "dear"]; score = 4; }
"""


@contextmanager
def rspamd(folder):
    package, port = unpack("rspamd", "redis-server", "redis-tools"), free_port()
    config = RSPAMD.format(resolver=refusing_resolver(), address=f"{LOOPBACK}:{port}")
    written(folder, {"rspamd.conf": config, "local.d/multimap.conf": MULTIMAP})
    # The whole list of domain endings takes it seconds to compile.
    written(folder, {"endings": "example\norg\n", "start.lua": 'require "global_functions" ()'})
    share = package.root / "usr/share/rspamd"
    places = {"DBDIR": folder, "SHAREDIR": share, "LUALIBDIR": share / "lualib", "RULESDIR": share / "rules"}
    argv = [package.root / "usr/bin/rspamd", "--no-fork", "--insecure", "--config", folder / "rspamd.conf"]
    argv += [f"--var={name}={path}" for name, path in places.items()]
    with running(argv, folder / "log", package.env | {name: str(places[name]) for name in places}) as process:
        wait_for_server(process, port, folder / "log")
        yield f"inet:{LOOPBACK}:{port}"


def test_from_import_to_comparison(as_root, learner):
    site, sh = learner.site, Shell(learner.site)
    etc = {"/etc": site.folder}
    site.configure(milter={"socket_access": "everyone"}, training={"find_mailboxes_under": site.folder})
    configure(site, shown_block("migrating", "milter:"))
    written(site.folder, {"spamassassin/local.cf": "whitelist_from a@b.example"})
    written(site.folder, {"ann/.spamassassin/user_prefs": "blacklist_from c@d.example"})
    assert "a@b.example" in sh(shown("migrating", "spamdctl import spamassassin /etc"), etc)
    sh(shown("migrating", "for prefs"), {"/home": site.folder})
    assert (entries(learner, "block", "ann"), entries(learner, "block")) == ({"c@d.example"}, set())
    for name, mail in (("ham", samples.ham(40)), ("spam", samples.spam(40))):
        samples.write_folder(site.folder / "corpus" / name, mail)
    assert "It is now active" in sh(shown("migrating", "spamd-train"), {"/srv": site.folder})
    learner.ctl("rule", "add", "ours", "--action", "tag", "--subject", "/^(cheap|both)$/")

    with rspamd(site.folder / "rspamd") as old, Daemon(site), Postfix(site.folder, [site.socket, old]) as mta:
        assert "  @pest.example\n" in sh(shown("migrating", "spamdctl import rspamd"), etc)
        assert mta.send(samples.message(), "x@pest.example").code == 554
        # What each message's user does with it: the folder that it ends in.
        ends = [("hello", ""), ("hello", ".Junk"), ("both", ".Junk"), ("cheap", ""), ("cheap", ".Junk")]
        ends += [("dear", ""), ("dear", ".Junk")]
        inbox = site.folder / "home/ann/Maildir"
        for (subject, folder), body in zip(ends, samples.ham(len(ends)), strict=True):
            raw = b"Subject: %s\n%s" % (subject.encode(), body.replace(b"Subject:", b"X-Topic:"))
            assert mta.send(raw, recipients=[ANN]).code == 250
            samples.write_maildir(inbox / folder, mta.delivered())
            mta.clear()
        wait_until(lambda: len(search(learner.config, Search(recipient=ANN))) >= len(ends), "the log")

    report = sh(shown("migrating", "spamdctl compare"))
    assert shown_block("migrating", " " * 29 + "copies").text in report
    assert "spamd was right on 2, the old filter on 0, and nobody has judged 2" in report
    assert "but that are in no mailbox" in report
    (cheap,) = (path for path in inbox.glob("cur/*") if b"Subject: cheap" in path.read_bytes())
    (its_id,) = re.findall(rf"nobody has judged it\)\n    id (\w+), in {re.escape(str(cheap))}\n", report)
    assert "RULE:ours" in sh(shown("migrating", "spamdctl explain ID"), {"ID": its_id})
    sh(shown("migrating", "spamdctl learn ham"), {"ID": its_id})
    assert "spamd was right on 2, the old filter on 1" in learner.ctl("compare")
