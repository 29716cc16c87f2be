import re

import pytest

from harness import CHECKOUT
from spamd.cli.reference import pages
from spamd.config import Config, load_config
from spamd.config.reference import keys_of

SAMPLE = CHECKOUT / "conf/spamd.yaml"


@pytest.mark.parametrize("name", ["config.md", "commands.md"])
def test_the_generated_pages_are_current(name):
    assert (CHECKOUT / "docs/reference" / name).read_text(encoding="utf-8") == pages()[name], (
        "run `make docs`"
    )


def test_every_key_is_described():
    assert [key.name for key in keys_of(Config()) if not key.meaning] == []


def test_the_sample_config_shows_the_defaults(tmp_path):
    text, keys = re.subn(r"(?m)^( *)# ([a-z_]+: )", r"\1\2", SAMPLE.read_text(encoding="utf-8"))
    (tmp_path / "uncommented.yaml").write_text(text, encoding="utf-8")
    assert keys > 10
    assert load_config(SAMPLE) == load_config(tmp_path / "uncommented.yaml") == Config()
