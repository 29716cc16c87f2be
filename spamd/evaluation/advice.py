"""Which profile to use. All are put on one scale: what their errors cost, in passed spams."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple, get_args

from spamd.config.policy import Costs, ProfileName, Profiles
from spamd.evaluation.measures import Labels, Scores
from spamd.policy.actions import Action
from spamd.policy.costs import confusion

TAGGED_COST = 9
WITHHELD_COST = 999
# No error in 3,000 shows, at 95%, that the rate is under one in a thousand.
FEWEST_HAM_TO_REJECT = 3000


class ProfileResult(NamedTuple):
    profile: ProfileName
    passed_spam: int
    withheld_spam: int
    tagged_ham: int
    withheld_ham: int
    """Quarantined or rejected."""
    cost: float
    eligible: bool


def action_costs(costs: Costs) -> dict[Action, float]:
    """Return λ for each action that the profile uses."""
    return {Action(action): cost for action, cost in costs.in_use().items()}


def judge_profiles(
    profiles: Profiles, log_odds: Scores, is_spam: Labels, tagged_cost: float
) -> list[ProfileResult]:
    """Return what each profile's errors cost, from the most cautious profile to the boldest."""
    found = []
    for name in get_args(ProfileName):
        costs = action_costs(profiles.named(name))
        withholding = min((cost for action, cost in costs.items() if action is not Action.TAG), default=inf)
        blocked = confusion(log_odds, is_spam, costs.get(Action.TAG, inf))
        withheld = confusion(log_odds, is_spam, withholding)
        tagged_ham = blocked.blocked_ham - withheld.blocked_ham
        cost = (
            blocked.passed_spam
            + tagged_cost * tagged_ham
            + max(WITHHELD_COST, tagged_cost) * withheld.blocked_ham
        )
        found.append(
            ProfileResult(
                name,
                blocked.passed_spam,
                withheld.spam - withheld.passed_spam,
                tagged_ham,
                withheld.blocked_ham,
                cost,
                eligible=Action.REJECT not in costs or blocked.ham >= FEWEST_HAM_TO_REJECT,
            )
        )
    return found


def recommended(candidates: Sequence[ProfileResult]) -> ProfileResult:
    """Return the cheapest profile that is eligible, and of equals the more cautious."""
    return min(candidates, key=lambda result: (not result.eligible, result.cost))


def advice(candidates: Sequence[ProfileResult], spam: int, tagged_cost: float) -> Iterator[str]:
    chosen = recommended(candidates)
    costs = ", ".join(f"{result.profile} {result.cost:,.0f}" for result in candidates)
    yield (
        f"Use the {chosen.profile} profile. Counting a passed spam as 1, a tagged real message as "
        f"{tagged_cost:,.0f} and a withheld one as {max(WITHHELD_COST, tagged_cost):,.0f}, "
        f"the errors cost: {costs}; having no filter {spam:,}."
    )
    for other in candidates:
        if other.cost < chosen.cost:
            yield (
                f"The {other.profile} profile costs less here, but it rejects mail, and it takes "
                f"{FEWEST_HAM_TO_REJECT:,} tested real messages to show that to be safe."
            )
    best_tag_only = min(candidates, key=lambda result: _tag_only_cost(result, tagged_cost))
    if best_tag_only.withheld_ham and (cost := _tag_only_cost(best_tag_only, tagged_cost)) < chosen.cost:
        yield (
            f"The {best_tag_only.profile} profile would have withheld real mail. With "
            f"policy.harshest_action set to tag, it withholds none and costs only {cost:,.0f}."
        )
    if chosen.cost >= spam:
        yield "Here it does no better than having no filter. Check the labels and add mail first."


def _tag_only_cost(result: ProfileResult, tagged_cost: float) -> float:
    return result.passed_spam + tagged_cost * (result.tagged_ham + result.withheld_ham)
