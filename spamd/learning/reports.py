"""What the source of a label knows of it, and what it is told in return.

Dovecot starts `spamdctl learn` for each message that is moved, so this must not import numpy.
"""

from enum import StrEnum
from typing import Literal, NamedTuple

from spamd.store.events import Label, Source


class LabelReport(NamedTuple):
    label: Label
    user: str
    source: Source
    acted: float
    # said: a person gave the label. bulk: with many others, as training mail. filed: it lies in a folder.
    manner: Literal["said", "bulk", "filed"] = "said"
    unread: bool = False


class LabelResult(StrEnum):
    """Each value reads well after a message's name or a number of messages."""

    LEARNED = "learned as {label}"
    RELABELLED = "learned as {label}, undoing an earlier label"
    KNOWN = "already known as {label}"
    AUTOLEARNED = "noted for autolearn: only the filter has judged it"
    NOTED = "found in folders, where nobody had moved them"
    OVERRULED = "not learned as {label}: a correction or an undo stands"
    PENDING = "already reported as {label}, and pending review (see spamdctl labels list)"
    FORGOTTEN = "forgotten"
    UNKNOWN = "had no label to forget"
    GTUBE = "not learned: GTUBE is only a test"
    DIGEST = "not learned: a digest of the quarantine quotes spam"
    RULED = "not learned: a rule put it there, and nobody has judged it"
    NOT_MAIL = "not learned: it has no mail headers"
