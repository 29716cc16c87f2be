import re

from harness import CHECKOUT
from spamd.milter.events import FAULT_CAUSES, Events, Fault, Outgoing


def test_a_full_pipe_drops_events_and_says_so_once_it_can(capfd):
    events = Events()
    large = Outgoing(list(range(3000)))
    for _ in range(200):
        events.send(large)

    kept = events.receive()
    events.send(Fault("spool"))

    assert 0 < len(kept) < 200
    assert kept == [large] * len(kept)
    assert events.receive() == [Fault("events_dropped"), Fault("spool")]
    assert capfd.readouterr().err.count("fault=events_dropped") == 1


def test_the_manual_explains_every_fault():
    faults = (CHECKOUT / "docs/daemon.md").read_text().partition("## Faults")[2]

    assert set(FAULT_CAUSES) <= set(re.findall(r"`(\w+)`", faults))
