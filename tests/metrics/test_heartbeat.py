import os
import time

from spamd.config import load_config
from spamd.metrics.heartbeat import Heartbeat, outages
from spamd.store.database import writing
from spamd.store.decisions import FAR_FUTURE


def test_a_restart_and_a_stall_are_outages_and_steady_beats_are_not(site, monkeypatch):
    config, clock = load_config(site.config_path), [0.0]
    site.state_dir.mkdir()
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def beat(heart, after):
        clock[0] += after
        heart.beat(config)
        return sum(each.ended is not None for each in outages(config, 0, FAR_FUTURE))

    first, second = Heartbeat(), Heartbeat()
    assert [beat(first, 0), beat(first, 1), beat(first, 60), beat(first, 1)] == [0, 0, 1, 1]
    os.utime(site.state_dir / "heartbeat", (1000, 1000))
    assert outages(config, 0, 2000)[0][1:] == (1000, None)
    assert outages(config, 0, 999) == []
    with writing(config) as db, db.transaction():
        assert beat(second, 1) == 1
    assert beat(second, 1) == 2
    assert [each.began for each in outages(config, 0, 2000)] == [1000]
