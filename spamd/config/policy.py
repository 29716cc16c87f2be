"""Keys that turn a probability into an action."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import field

from spamd.config.entries import entry_from, recipient_from
from spamd.config.fields import Count, Positive, Section, about, tidied
from spamd.config.rules import Rule, rule_name

ProfileName = Literal["cautious", "average", "aggressive"]
Cost = Positive | Literal["never"]
Entries = tuple[Annotated[str, tidied(entry_from)], ...]
Recipient = Annotated[str, tidied(recipient_from)]


class Costs(Section, frozen=True):
    """λ for each action: it is taken when the probability of spam is above λ/(1+λ)."""

    tag: Annotated[Cost, about("λ for tagging.")]
    quarantine: Annotated[Cost, about("λ for holding.")]
    reject: Annotated[Cost, about("λ for rejecting.")]

    def in_use(self) -> dict[str, float]:
        """Return λ for each action that is ever taken, the mildest first."""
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
    allow: Annotated[Entries, about("Senders allowed for this recipient alone.")] = ()
    block: Annotated[Entries, about("Senders blocked for this recipient alone.")] = ()


class PolicySection(Section, frozen=True):
    harshest_action: Annotated[
        Literal["tag", "quarantine", "reject"],
        about("No profile goes further. With `tag`, all mail is delivered."),
    ] = "reject"
    harshest_rule_action: Annotated[
        Literal["tag", "quarantine", "reject"] | None,
        about("No rule goes further. Default: `harshest_action`."),
    ] = None
    min_tested_ham: Annotated[
        Count, about("Until the model has been tested on this many real messages, spam is only tagged.")
    ] = 1000
    stale_after_days: Annotated[
        Positive, about("When the newest label in the model is older than this, spam is only tagged.")
    ] = 30
    allow: Annotated[
        Entries,
        about("Senders whose mail reaches the inbox, unless it looks forged."),
    ] = ()
    block: Annotated[Entries, about("Senders whose mail gets the profile's harshest action.")] = ()
    site_block_binds: Annotated[
        bool,
        about(
            "The site's block list outranks users' lists and profiles, and only staff release what it holds."
        ),
    ] = False
    rules: Annotated[
        dict[Annotated[str, tidied(rule_name)], Rule],
        about("Rules by name, as with `spamdctl rule add`."),
    ] = field(default_factory=dict)
    spam_traps: Annotated[
        tuple[Recipient, ...],
        about("Recipients for whom all mail is spam: addresses, domains, or the mailbox of a catch-all."),
    ] = ()
    never_filter: Annotated[
        tuple[Recipient, ...], about("Recipients (addresses or domains) who get all their mail, untagged.")
    ] = ()
    user_profiles: Annotated[
        tuple[ProfileName, ...], about("The profiles that users may choose for themselves.")
    ] = ("cautious", "average", "aggressive")
    recipients: Annotated[
        dict[Recipient, RecipientRules], about("A profile and lists for a recipient's address or domain.")
    ] = field(default_factory=dict)
    mta_config: Annotated[
        Path | None,
        about("The main.cf or sendmail.cf whose aliases are read. Default: the machine's own."),
    ] = None
    recipient_delimiter: Annotated[
        str | None, about("The characters that start an address extension. Default: the MTA's own, or `+`.")
    ] = None

    def __post_init__(self) -> None:
        for name, rule in self.rules.items():
            try:
                rule.check()
            except ValueError as error:
                raise ValueError(f"rules: {name}: {error}") from None
        if both := set(self.spam_traps) & set(self.never_filter):
            raise ValueError(f"spam_traps: {min(both)} is in never_filter too")
        if self.recipient_delimiter and any(
            char.isalnum() or char in "@ ," for char in self.recipient_delimiter
        ):
            raise ValueError("recipient_delimiter: must be punctuation, such as + or +-")
