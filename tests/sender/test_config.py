import re

import pytest

from harness import CHECKOUT
from spamd.config import load_config
from spamd.config.dns import resolver_address
from spamd.errors import ConfigError
from spamd.sender.lists import configured_lists


def loaded(tmp_path, text):
    (tmp_path / "spamd.yaml").write_text(text)
    return load_config(tmp_path / "spamd.yaml")


def test_the_manuals_examples_load(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (CHECKOUT / "docs/how-to/senders.md").read_text(), re.DOTALL)
    zones = [found.zone for text in examples for found in configured_lists(loaded(tmp_path, text).dns)]
    assert {"yourkey.dbl.dq.spamhaus.net", "yourkey.uribl.example.net", "bl.example.org"} <= set(zones)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("192.0.2.53", ("192.0.2.53", 53)),
        ("localhost:5353", ("127.0.0.1", 5353)),
        ("127.0.0.1#5335", ("127.0.0.1", 5335)),
        ("127.0.0.1@5335", ("127.0.0.1", 5335)),
        ("::1", ("::1", 53)),
        ("[::1]:5353", ("::1", 5353)),
    ],
)
def test_resolvers_as_people_write_them(text, address):
    assert resolver_address(text) == address


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("resolvers: [dns.example.org]", "not an address"),
        ("resolvers: ['127.0.0.1:0']", "not an address"),
        ("relays: [gw.example.org]", "relays"),
        ("relays: [0.0.0.0/0]", "every host"),
        ("lists: [spamhouse]", "spamhaus"),
        ("keys: {spamhaus: secret}", "not in `lists`"),
        ("lists: [spamhaus], keys: {spamhaus: secret.zen.dq.spamhaus.net}", "the key alone"),
        ("lists: [uribl], paid_zones: {uribl: 'secret zone'}", "not a domain"),
        ("zones: {secret.example: {zone: secret.example}}", "name of its own"),
        ("zones: {mine: {lists: client}}", "no `zone`"),
        ("zones: {mine: {zone: secret.example, answers: [2.0.0.0]}}", "127.0.0.0/8"),
    ],
)
def test_mistakes_are_named_and_keys_are_not(tmp_path, section, cause):
    with pytest.raises(ConfigError, match=cause) as error:
        loaded(tmp_path, f"dns: {{{section}}}")
    assert "secret" not in str(error.value)
