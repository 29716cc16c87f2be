from datetime import datetime, time

import click
import pytest

from spamd.cli.options import moment


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("2026-03-01", datetime(2026, 3, 1)),
        (" 2026-3-1 9:05", datetime(2026, 3, 1, 9, 5)),
        ("2026-03-01T09:05:07.5", datetime(2026, 3, 1, 9, 5, 7, 500_000)),
    ],
)
def test_a_date_is_read_as_typed(typed, meant):
    assert moment(None, None, typed) == meant.timestamp()


def test_today_starts_at_midnight():
    assert datetime.fromtimestamp(moment(None, None, "Today")).time() == time()


def test_a_date_that_can_be_read_two_ways_is_refused():
    with pytest.raises(click.BadParameter, match="YYYY-MM-DD"):
        moment(None, None, "01/03/2026")
