import re

import pytest

from harness import samples
from harness.daemon import Daemon
from harness.debian import unpack
from harness.mta import delivered_to
from harness.processes import output_of, wait_until
from harness.sendmail import Sendmail
from spamd.config import load_config
from spamd.errors import UnavailableError
from spamd.policy.preferences import add_entries
from spamd.recipients import Directory
from spamd.recipients.existence import is_local_recipient
from spamd.recipients.refresh import Refresher

ALIASES = """\
# Who gets what.
postmaster: root
root:       bob
team:       alice,
    Root
root+news:  carol
"""
VIRTUSERTABLE = """\
info@shop.example       bob
staff@shop.example      team
bob+*@shop.example      alice
@shop.example           carol
@old.example            %1@example.org
sales@example.org       postmaster
"""
ADDRESSES = [
    *(f"{name}@example.org" for name in "bob postmaster team root+news root+x bob+x sales".split()),
    *(f"{name}@shop.example" for name in "info info+x staff bob+x any".split()),
    "team@old.example",
]


@pytest.fixture
def sendmail(site, as_root, monkeypatch):
    folder = site.folder / "tables"
    folder.mkdir()
    (folder / "aliases").write_text(ALIASES)
    (folder / "virtusertable").write_text(VIRTUSERTABLE)
    (folder / "domains").write_text("shop.example\n# and\nold.example\n")
    mc_lines = [
        f"define(`ALIAS_FILE', `{folder}/aliases')dnl",
        f"FEATURE(`virtusertable', `hash -o {folder}/virtusertable.db')dnl",
        f"VIRTUSER_DOMAIN_FILE(`{folder}/domains')dnl",
        "define(`confDONT_BLAME_SENDMAIL', `TrustStickyBit,MapInUnsafeDirPath,ClassFileInUnsafeDirPath')dnl",
    ]
    with Sendmail(site.folder, [site.socket], release_port=site.release_port, mc_lines=mc_lines) as mta:
        programs = unpack("sendmail-bin", "sendmail-cf", "m4", "libnss-wrapper").root / "usr/libexec/sendmail"
        monkeypatch.setenv("PATH", str(programs), prepend=":")
        monkeypatch.setenv("LD_LIBRARY_PATH", mta.env["LD_LIBRARY_PATH"])
        output_of(mta.argv("-bi"), env=mta.env)
        output_of(["makemap", "-C", mta.cf_path, "hash", folder / "virtusertable"], input=VIRTUSERTABLE)
        site.configure(policy={"mta_config": mta.cf_path})
        yield mta


def test_the_owners_are_those_whom_sendmail_delivers_to(site, sendmail):
    config = load_config(site.config_path)
    refresher, directory = Refresher(config), Directory(config)
    refresher.notice(ADDRESSES)
    refresher.run()
    expected = {}
    for address in ADDRESSES:
        verified = output_of(sendmail.argv("-bv", address), env=sendmail.env)
        expected[address] = tuple(
            sorted(re.findall(r"deliverable: mailer local,.* user (\w+)", verified.lower()))
        )
    assert {address: directory.owners(address) for address in ADDRESSES} == expected
    assert {"bob@example.org", "info@shop.example", "sales@example.org"} < set(directory.names("bob"))

    taken = [
        is_local_recipient(config, f"bob@{domain}") for domain in ("example.org", "shop.example", "x.example")
    ]
    assert taken == [True, True, False]

    # Without the text, the built table is read.
    (site.folder / "tables/virtusertable").unlink()
    refresher.run()
    assert {address: directory.owners(address) for address in ADDRESSES} == expected

    for name in ("aliases", "aliases.db"):
        (site.folder / "tables" / name).unlink()
    with pytest.raises(UnavailableError, match="aliases: No such file"):
        refresher.run()
    assert directory.owners("team@example.org") == ("alice", "bob")


def test_a_users_block_covers_their_aliases_behind_sendmail(site, sendmail):
    config = load_config(site.config_path)
    add_entries(config, "block", ["example.net"], "bob@example.org")
    with Daemon(site):
        recipients = ["sales@example.org", "carol@example.org"]
        assert sendmail.send(samples.message(), recipients=recipients).code == 250
        assert list(map(delivered_to, sendmail.delivered())) == ["carol@example.org"]
        shown = wait_until(lambda: site.ctl("find", "--to", "carol").stdout, "the decision to be logged")
        assert site.ctl("find", "--to", "bob").stdout == shown
    assert "sales@example.org: held" in shown and "carol@example.org: delivered" in shown
