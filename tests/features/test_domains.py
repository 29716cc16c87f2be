from pathlib import Path

from publicsuffixlist import PSLFILE, PublicSuffixList

from spamd.features.domains import registered_domain


def test_agrees_with_the_librarys_parser_on_every_rule():
    library = PublicSuffixList()
    rules = [
        line for line in Path(PSLFILE).read_text("utf-8").split("\n") if line and not line.startswith("//")
    ]
    hosts = ["www.Example." + rule.lstrip("!").replace("*", "any") for rule in [*rules, "unlisted"]]
    assert [registered_domain(host) for host in hosts] == [library.privatesuffix(host) for host in hosts]
