"""What a model version says about itself, in manifest.json."""

from msgspec import Struct, field

FORMAT_VERSION = 4
# A partial reading is right only for spam that was padded, so it starts lower by the log odds against that.
HANDICAP = 1.8

Notes = dict[str, str | int | float]


class Holdout(Struct, frozen=True):
    """Errors on mail that was scored by a model that had not seen it, at one λ."""

    cost: float
    ham: int
    spam: int
    blocked_ham: int
    passed_spam: int


class Reading(Struct, frozen=True):
    """One way to judge a message's tokens: a start, and a weight for each vote that it reads."""

    start: float
    votes: dict[str, float]


class Formula(Struct, frozen=True):
    """Every fitted number of the score, apart from those of single tokens."""

    # The shipped weights, as they were when the model was fitted.
    shipped_signals: dict[str, float]
    shipped: Reading
    # The site's weights, for the signals that its mail has shown.
    signals: dict[str, float] = field(default_factory=dict)
    # The site's readings. The shipped weights alone have none.
    readings: dict[str, Reading] = field(default_factory=dict)
    # Nearly all of the site's spam had at least so many header tokens that were known from other mail.
    fewest_known: float = 0.0
    # Under 1 if the model has seen little real mail.
    experience: float = 1.0


class CommonManifest(Struct, frozen=True, kw_only=True):
    """What the manifests of all formats have."""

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
    notes: Notes = field(default_factory=dict)
    checksums: dict[str, int] = field(default_factory=dict)


class Manifest(CommonManifest, frozen=True, kw_only=True):
    formula: Formula
    # It was fitted for an earlier release's formula, so its held-out figures are not those of today's.
    converted: bool = False


class EarlierRegression(Struct, frozen=True):
    intercept: float
    votes: dict[str, float]
    signals: dict[str, float]


class EarlierStacker(Struct, frozen=True):
    plain: EarlierRegression
    partial: dict[str, EarlierRegression] = field(default_factory=dict)


class EarlierGuard(Struct, frozen=True):
    # What positive log odds were multiplied by: under 1 if the model had seen little real mail.
    trust: float
    known_headers: float = 0.0


class EarlierManifest(CommonManifest, frozen=True, kw_only=True):
    """Formats 1 to 3, as far as `spamd.model.conversion` reads them."""

    stacker: EarlierStacker
    guard: EarlierGuard
