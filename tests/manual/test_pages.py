"""The pages as text: no command without a test, and no snippet, name or link that the product lacks."""

import ast
import re
import shlex
from pathlib import Path

import click
import pytest

from harness import CHECKOUT, manual
from harness.processes import output_of
from spamd.cli.reference import COMMANDS
from spamd.config import Config
from spamd.config.checking import config_from
from spamd.config.reference import keys_of
from spamd.engine.reasons import REASONS

KEYS = {key.name for key in keys_of(Config())}
SECTIONS = {name.partition(".")[0] for name in KEYS if "." in name}
PAGE_AT = {path.resolve(): page for page, path in manual.PAGES.items()}


def run_by_tests():
    """What the tests ask the pages for. Those of tests/package count, though `make test` leaves them out."""
    for path in (*CHECKOUT.glob("tests/manual/*.py"), *CHECKOUT.glob("tests/package/*.py")):
        for call in ast.walk(ast.parse(path.read_text())):
            match call:
                case ast.Call(ast.Name("shown"), [ast.Constant(page), ast.Constant(start)]):
                    yield page, manual.shown(page, start)
                case ast.Call(ast.Name("shown_block"), [ast.Constant(page), ast.Constant(start)]):
                    yield from ((page, command) for command in manual.shown_block(page, start).commands)


def test_each_command_of_a_how_to_page_has_a_test_that_runs_it():
    on_pages = {(page, command) for page in manual.HOW_TO for command in manual.commands(page)}
    # Make starts the tests, and builds what they install.
    untested = on_pages - set(run_by_tests())
    assert {each for each in untested if not each[1].startswith("make ")} == set()
    for _, command in untested:
        output_of([*shlex.split(command), "--dry-run"], cwd=CHECKOUT)


@pytest.mark.parametrize("page", [*manual.HOW_TO, "rules"])
def test_blocks_say_what_they_hold_and_the_config_snippets_load(page):
    for block in manual.blocks(page):
        assert block.language in ("sh", "console", "yaml", "text"), block.text
        if block.language == "yaml":
            config_from(block.text.encode(), Path(f"/{page}.md"))
        elif block.language == "text":
            assert not re.search(r"(?m)^(sudo |spamdctl |spamd-\w+ |systemctl |apt-get )", block.text)


@pytest.mark.parametrize("page", manual.PAGES)
def test_the_commands_options_and_keys_in_the_prose_exist(page):
    for span in manual.code_spans(page):
        name, *words = span.removeprefix("sudo ").split()
        if name in COMMANDS:
            command, context = COMMANDS[name], click.Context(COMMANDS[name])
            for word in words:
                if word.startswith("--"):
                    assert any(word in each.opts + each.secondary_opts for each in command.params), span
                elif isinstance(command, click.Group) and re.fullmatch("[a-z]+", word):
                    command = command.get_command(context, word)
                    assert command, span
        elif (
            (key := re.fullmatch(r"(\w+)(\.\w+)+:?", name))
            and key[1] in SECTIONS
            and not name.endswith(".py")
        ):
            assert any(f"{each}.".startswith(f"{name.rstrip(':')}.") for each in KEYS), span


def test_the_reference_has_every_reason_code_and_no_other():
    assert {span for span in manual.code_spans("reasons") if re.fullmatch("[A-Z_]*[A-Z]", span)} == set(
        REASONS
    )


def test_the_reference_has_every_alert_and_no_other():
    alerts = re.findall(r"- alert: (\w+)", (CHECKOUT / "conf/prometheus/rules.yml").read_text())
    assert {span for span in manual.code_spans("metrics") if span.startswith("Spamd")} == set(alerts)


def test_the_index_leads_to_every_page():
    links = {token.attrs.get("href") for token in manual.tokens("index")}
    pages = {str(path.relative_to(manual.DOCS)) for path in manual.DOCS.rglob("*.md")}
    assert pages - links == {"README.md"}


def anchors(page):
    tokens = manual.tokens(page)
    titles = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", manual.PAGES)
def test_the_links_lead_somewhere(page):
    for token in manual.tokens(page):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            file, _, anchor = link.partition("#")
            target = manual.PAGES[page].parent / file if file else manual.PAGES[page]
            assert target.exists(), link
            assert not anchor or anchor in anchors(PAGE_AT[target.resolve()]), link
