"""Keys that turn a probability into an action."""

from typing import Annotated, Literal

from msgspec import field

from spamd.config.fields import Count, Positive, Section, about

ProfileName = Literal["cautious", "average", "aggressive"]
Cost = Positive | Literal["never"]


class Costs(Section, frozen=True):
    """λ for each action: it is taken when the probability of spam is above λ/(1+λ)."""

    tag: Annotated[Cost, about("λ for tagging.")]
    quarantine: Annotated[Cost, about("λ for the quarantine.")]
    reject: Annotated[Cost, about("λ for rejecting.")]

    def in_use(self) -> dict[str, float]:
        """By action, the mildest first."""
        cells = {"tag": self.tag, "quarantine": self.quarantine, "reject": self.reject}
        return {action: cost for action, cost in cells.items() if cost != "never"}

    def __post_init__(self) -> None:
        used = list(self.in_use().values())
        if used and min(used) < 1:
            raise ValueError(
                f"{min(used):g} would act on mail that is more likely real than spam; these are costs λ "
                "of at least 1, not probabilities: for p > 0.9 write 9, and for p > 0.999 write 999"
            )
        if used != sorted(used) or (used and self.tag == "never"):
            raise ValueError(
                f"thresholds are out of order (tag {self.tag}, quarantine {self.quarantine}, "
                f"reject {self.reject}); a harsher action needs a λ at least as high as a milder one"
            )


class Profiles(Section, frozen=True):
    cautious: Costs = Costs(tag=999, quarantine="never", reject="never")
    average: Costs = Costs(tag=9, quarantine=999, reject="never")
    aggressive: Costs = Costs(tag=1, quarantine=9, reject=999)

    def named(self, name: ProfileName) -> Costs:
        costs: Costs = getattr(self, name)
        return costs


class RecipientRules(Section, frozen=True):
    profile: Annotated[ProfileName | None, about("This recipient's profile, if not the site's.")] = None
    allow: Annotated[tuple[str, ...], about("Senders allowed for this recipient alone.")] = ()
    block: Annotated[tuple[str, ...], about("Senders blocked for this recipient alone.")] = ()


class PolicySection(Section, frozen=True):
    harshest_action: Annotated[
        Literal["tag", "quarantine", "reject"],
        about("No profile goes further than this. `tag` is tag-only mode."),
    ] = "reject"
    min_tested_ham: Annotated[
        Count, about("Until the model has been tested on this many real messages, spam is only tagged.")
    ] = 1000
    stale_after_days: Annotated[
        Positive, about("When the newest label in the model is older than this, spam is only tagged.")
    ] = 30
    allow: Annotated[
        tuple[str, ...],
        about(
            "Senders (From addresses or domains) whose mail is at most tagged; "
            "it is not even tagged if a trusted Authentication-Results says that DMARC passed."
        ),
    ] = ()
    block: Annotated[tuple[str, ...], about("Senders whose mail gets the profile's harshest action.")] = ()
    recipients: Annotated[
        dict[str, RecipientRules], about("A profile and lists for a recipient's address or domain.")
    ] = field(default_factory=dict)
