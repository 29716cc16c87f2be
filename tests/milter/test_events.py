import math
import re

from harness import CHECKOUT
from spamd.engine import Decision
from spamd.metrics.decision_log import LoggedDecision
from spamd.milter.events import FAULT_CAUSES, Events, Fault, Filtered, Outgoing
from spamd.policy.actions import Action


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


def test_a_decision_under_a_profile_that_never_tags_comes_through():
    events = Events()
    decision = Decision("ham", Action.ACCEPT, required=math.inf)
    filtered = Filtered(LoggedDecision("1", 0.0, b"\n", decision, "accept"), 0.1)

    events.send(filtered)

    assert events.receive() == [filtered]


def test_the_manual_explains_every_fault():
    faults = (CHECKOUT / "docs/reference/daemon.md").read_text().partition("## Faults")[2]

    assert set(FAULT_CAUSES) <= set(re.findall(r"`(\w+)`", faults))
