import json
import subprocess
import time
from contextlib import suppress

import pytest

from harness import samples
from spamd import translation
from spamd.config import load_config
from spamd.config.fields import DAY
from spamd.engine import unscored
from spamd.metrics.decision_log import LoggedDecision, Particulars, row_of
from spamd.quarantine.digest import send_digests, set_frequency
from spamd.quarantine.expiry import expire
from spamd.quarantine.review import confirm
from spamd.quarantine.upkeep import Upkeep
from spamd.store import clock
from spamd.store.backlog import prune_log
from spamd.store.database import writing
from spamd.store.decisions import add_decisions, decision_by_id

ALICE, BOB, OUTSIDER = "alice@example.org", "bob@example.org", "zed@example.com"
YEAR = 365 * DAY


def test_unreviewed_mail_goes_only_after_its_recipients_were_told_or_chose_not_to_be(
    each_back_end, configure, hold, listed, mta
):
    config, now = configure(keep_unreviewed_days=30), time.time()
    set_frequency(config, BOB, "never")
    told, unwanted, blocked, refused, outside = (
        hold(time=time.time() - 40 * DAY, **fields)
        for fields in (
            {},
            {"recipients": (BOB,)},
            {"unannounced": (ALICE,)},
            {"recipients": ("gone@example.org",)},
            {"recipients": (OUTSIDER,), "outside": (OUTSIDER,)},
        )
    )
    assert listed() == [told, unwanted, blocked, refused, outside]
    expire(config, now)
    assert listed() == [told, refused, outside]

    list(send_digests(config, now))
    day = translation.day(now + 7 * DAY)
    assert f"on {day}".encode() in mta.delivered(ALICE)[0].replace(b"=\n", b"")
    assert expire(config, now + 6 * DAY) == {}
    expire(config, now + YEAR)
    assert listed() == [refused, outside]
    assert expire(config, now, unreviewed_days=30) == {"held": 2}


def test_a_clock_that_is_a_year_ahead_deletes_nothing(each_back_end, configure, hold, shift_clock):
    config = configure(keep_unreviewed_days=30, digest=False)
    confirm(config, hold())
    hold(), hold(action="reject")
    logged = LoggedDecision("a1", time.time(), b"", unscored("NO_MODEL"), "accept")
    with writing(config) as db:
        add_decisions(db, [row_of(logged, Particulars())])
        shift_clock(YEAR)
        (line,) = Upkeep(config, time.time).run()
        assert "clock is 365 days further on" in line.text
        prune_log(config, db, time.time())
        assert decision_by_id(db, "a1")

    clock.trust_clock(config)
    # A database server's clock is still right.
    assert expire(config, time.time()).total() == (0 if config.database else 3)


def test_the_time_of_day_is_believed_as_far_as_the_running_time_bears_it_out(
    config, shift_clock, monkeypatch
):
    def error_in_days(uptime, time_of_day):
        monkeypatch.setattr(clock, "_uptime", lambda: uptime * DAY)
        shift_clock(time_of_day * DAY)
        with writing(config) as db:
            return round(clock.clock_error(config, db) / DAY)

    assert [error_in_days(5, 0), error_in_days(45, 40)] == [0, 0]
    # The clock is set back for a day, and then put right.
    assert [error_in_days(46, -300), error_in_days(47, 42)] == [0, 1]
    # The machine is switched off for ten days.
    assert [error_in_days(0, 52), error_in_days(50, 102), error_in_days(150, 202)] == [11, 6, 0]


@pytest.fixture
def small_disk(site, as_root):
    site.state_dir.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=80m", "none", site.state_dir]).returncode:
        pytest.skip("needs the right to mount")
    yield site.state_dir
    subprocess.run(["umount", "--lazy", site.state_dir], check=True)


def test_room_can_be_made_on_a_full_disk(small_disk, site, configure, hold):
    def fill():
        with suppress(OSError), (small_disk / "filling").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))

    configure(digest=False)
    assert Upkeep(load_config(site.config_path)).run() == []
    ids = [hold(samples.message(body="x" * 100_000)) for _ in range(3)]
    fill()
    rows = site.ctl("quarantine", "list", "--json").stdout.splitlines()
    assert sorted(json.loads(row)["id"] for row in rows) == ids
    assert "Deleted 3" in site.ctl("quarantine", "expire", "--unreviewed-older-than", "0").stdout
