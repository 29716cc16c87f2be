import pytest

from spamd.errors import NoUserError
from spamd.policy import preferences
from spamd.recipients.existence import catch_all_owners, check_exists

BOB = "bob@example.org"
VIRTUAL = {"away@example.org": "ann@elsewhere.example", "@all.example": BOB, "info@all.example": BOB}


def is_refused(config, name):
    try:
        check_exists(config, name)
    except NoUserError as error:
        return str(error).startswith(f"there is no user {name}:")
    return False


def set_tables(postfix, kind="hash"):
    text = "".join(f"{key} {value}\n" for key, value in VIRTUAL.items())
    postfix.set(
        virtual_alias_maps=postfix.sql_table("v", VIRTUAL)
        if kind == "sqlite"
        else postfix.table(kind, "v", text),
        virtual_alias_domains="all.example",
        virtual_mailbox_domains="example.org",
        virtual_mailbox_maps=postfix.table("hash", "m", f"{BOB} bob/\n"),
    )


def test_only_names_that_the_tables_rule_out_are_refused(postfix):
    set_tables(postfix)
    known = [BOB, "bob+x@example.org", "bob", "ann@elsewhere.example", "@example.org", "any@all.example"]
    unknown = ["bbo@example.org", "bob@exmaple.org", "eve@elsewhere.example", "@elsewhere.example", "bbo"]
    assert [name for name in known + unknown if is_refused(postfix.config, name)] == unknown
    with pytest.raises(NoUserError):
        preferences.add_entries(postfix.config, "allow", ["a@b.example"], "bob@exmaple.org")
    assert preferences.list_entries(postfix.config, None) == []
    postfix.set(virtual_alias_maps="", virtual_alias_domains="", virtual_mailbox_maps="hash:/nonexistent")
    assert not is_refused(postfix.config, "bbo@example.org")


def test_a_local_user_may_be_in_any_of_the_recipient_tables(postfix):
    postfix.set(
        mydestination="example.org",
        virtual_mailbox_domains="",
        local_transport="local",
        local_recipient_maps="proxy:unix:passwd.byname inline:{carol=x}",
    )
    assert [is_refused(postfix.config, f"{name}@example.org") for name in ("root", "carol", "carl")] == [
        False,
        False,
        True,
    ]


def test_an_alias_is_told_from_the_catch_all_that_has_its_target(postfix):
    set_tables(postfix, "sqlite")
    names = ("typo@all.example", "info@all.example", BOB)
    assert [catch_all_owners(postfix.config, name) for name in names] == [(BOB,), (), ()]


@pytest.mark.parametrize("command", ["link", "revoke"])
def test_a_typo_gets_no_link_and_no_success(postfix, command):
    set_tables(postfix)
    for typo in ("bbo@example.org", "typo@all.example"):
        done = postfix.site.ctl("web", command, typo, check=False)
        assert (done.returncode, done.stdout, f"there is no user {typo}" in done.stderr) == (67, "", True)
