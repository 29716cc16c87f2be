"""What can be done with a message, from the mildest to the harshest."""

from enum import StrEnum


class Action(StrEnum):
    ACCEPT = "accept"
    TAG = "tag"
    QUARANTINE = "quarantine"
    REJECT = "reject"

    @property
    def severity(self) -> int:
        return _SEVERITY[self]


_SEVERITY = {action: severity for severity, action in enumerate(Action)}


def mildest(*actions: Action) -> Action:
    return min(actions, key=_SEVERITY.__getitem__)


def harshest(*actions: Action) -> Action:
    return max(actions, key=_SEVERITY.__getitem__)
