"""A pytest plugin, `-p harness.unit_tests`: only the tests that need no mail server, browser or corpus."""

from pathlib import Path

import pytest

from harness import CHECKOUT

_FOLDERS = [CHECKOUT / "tests" / name for name in ("bench", "e2e", "harness", "manual")]
_FIXTURES = {"as_root", "browser", "corpus"}


def pytest_ignore_collect(collection_path: Path) -> bool | None:
    needs_browser = collection_path.suffix == ".py" and b"harness.chromium" in collection_path.read_bytes()
    return collection_path in _FOLDERS or needs_browser or None


def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    items[:] = [item for item in items if _FIXTURES.isdisjoint(item.fixturenames)]
