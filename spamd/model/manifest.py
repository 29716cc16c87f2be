"""What a model version says about itself, in manifest.json."""

from msgspec import Struct, field

FORMAT_VERSION = 3

Notes = dict[str, str | int | float]


class Holdout(Struct, frozen=True):
    """Errors on mail that was scored by a model that had not seen it, at one λ."""

    cost: float
    ham: int
    spam: int
    blocked_ham: int
    passed_spam: int


class Regression(Struct, frozen=True):
    """A logistic regression over the members' votes and the named signals."""

    intercept: float
    votes: dict[str, float]
    signals: dict[str, float]


class Stacker(Struct, frozen=True):
    plain: Regression
    # Each leaves out what could have been added to some part of a message.
    partial: dict[str, Regression] = field(default_factory=dict)
    # Format 1 has this in their place, and guards it as it does `plain`.
    padded: Regression | None = None


class Guard(Struct, frozen=True):
    """The defaults are format 1's."""

    # What positive log odds are multiplied by: under 1 if the model has seen little real mail.
    trust: float
    # What held-out spam reaches, of the figures of the same names in a `View`.
    field_familiarity: float = 0.0
    known_headers: float = 0.0
    # Near 1 if the model has seen next to no real mail of that kind.
    plain_doubt: float = 0.0
    rich_doubt: float = 0.0
    # The header fields, as regions, that next to none of its real mail had.
    unseen_fields: frozenset[int] = frozenset()
    # Formats 1 and 2 also shrink a score, so steeply, as `View.familiarity` falls short of this.
    familiarity: float = 0.0
    steepness: float = 1.0


class Manifest(Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    tokenizer_version: int
    version: str = "unpublished"
    created: float
    # The time of its latest label, other than autolearned ones.
    taught: float
    ham: int
    spam: int
    # Real messages with an out-of-fold score. Near-duplicates count as one.
    tested_ham: int = 0
    holdout: tuple[Holdout, ...] = ()
    holdout_auc: float | None = None
    stacker: Stacker
    guard: Guard
    notes: Notes = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)
