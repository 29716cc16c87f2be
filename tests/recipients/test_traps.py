"""A catch-all as a spam trap, with Postfix's own tables."""

import pytest

from spamd.policy.lists import ClaimedSender
from spamd.policy.rulebook import Rulebook

VIRTUAL = {
    "@example.org": "trap@example.org",
    "trap@example.org": "trap@example.org",
    "bob@example.org": "bob@example.org",
    "sales@example.org": "bob@example.org",
    "abuse@example.org": "trap@example.org",
    "no+trap@example.org": "trap@example.org",
}


def trapped(postfix, names, has_had_mail=True):
    addresses = [f"{name}@example.org" for name in names.split()]
    book = Rulebook(postfix.config, postfix.refreshed(*addresses if has_had_mail else ()))
    found = [
        each for each in addresses if book.rules_for(book.matches(ClaimedSender()), each).listed == "trap"
    ]
    return " ".join(each.partition("@")[0] for each in found)


@pytest.mark.parametrize("trap", ["@example.org", "trap@example.org"])
@pytest.mark.parametrize("kind", ["hash", "sqlite"])
def test_only_unknown_addresses_are_trapped(postfix, kind, trap):
    postfix.site.configure(policy={"spam_traps": [trap]})
    text = "".join(f"{key} {value}\n" for key, value in VIRTUAL.items())
    table = postfix.sql_table("v", VIRTUAL) if kind == "sqlite" else postfix.table(kind, "v", text)
    postfix.set(virtual_alias_maps=table, virtual_mailbox_maps="", recipient_delimiter="+")

    assert trapped(postfix, "bob bob+x sales", has_had_mail=False) == ""
    names = "bob bob+x sales sales+x abuse abuse+x no+trap nobody no+body"
    assert trapped(postfix, names) == trapped(postfix, names, has_had_mail=False) == "nobody no+body"


def test_a_trap_that_is_an_alias_of_the_catch_alls_reader_traps_only_itself(postfix):
    postfix.site.configure(policy={"spam_traps": ["old@example.org"]})
    text = "@example.org bob@example.org\nold@example.org bob@example.org\nbob@example.org bob@example.org\n"
    postfix.set(virtual_alias_maps=postfix.table("hash", "v", text))
    assert trapped(postfix, "bob old typo") == "old"


def test_luser_relay_traps_no_account(postfix):
    postfix.site.configure(policy={"spam_traps": ["@example.org"]})
    postfix.set(
        mydestination="example.org", virtual_mailbox_domains="", local_transport="local", luser_relay="mail"
    )
    assert trapped(postfix, "root unknown", has_had_mail=False) == ""
    assert trapped(postfix, "root unknown") == "unknown"


@pytest.mark.parametrize("trap", ["@example.org", "trap@example.org"])
@pytest.mark.parametrize("kind", ["regexp", "sqlite"])
def test_a_catch_all_inside_a_pattern_or_a_query_traps_nobodys_mail(postfix, kind, trap):
    postfix.site.configure(policy={"spam_traps": [trap]})
    table = postfix.table("regexp", "v", "/^(bob|sales)@/ bob@example.org\n/@/ trap@example.org\n")
    if kind == "sqlite":
        table = postfix.sql_table("v", {key: value for key, value in VIRTUAL.items() if key[0] != "@"})
        query = "SELECT coalesce(max(goto), 'trap@example.org') FROM alias WHERE address = '%s'"
        postfix.table("", "v.cf", f"dbpath = {postfix.mta.home}/v.sqlite\nquery = {query}\n")
    postfix.set(virtual_alias_maps=table, virtual_mailbox_maps="")
    names = "bob sales abuse nobody"
    assert trapped(postfix, names, has_had_mail=False) == trapped(postfix, names) == ""
