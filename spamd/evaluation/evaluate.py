"""Runs a plan on labelled mail, and puts the report together."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from spamd.config import Config
from spamd.errors import DataError
from spamd.evaluation import tables
from spamd.evaluation.advice import advice, judge_profiles, recommended
from spamd.evaluation.charts import charts
from spamd.evaluation.plan import Method, Plan
from spamd.evaluation.report import Headline, Report, columns
from spamd.evaluation.scoring import score_rounds, tracked
from spamd.policy.ranking import auc
from spamd.training.fit.examples import Example
from spamd.training.fit.folds import count_distinct


def evaluate(
    examples: Sequence[Example],
    plan: Plan,
    config: Config,
    subjects: Mapping[str, str],
    tagged_cost: float,
    on_progress: Callable[[float], None],
) -> Report:
    now = time.time()
    rounds = tracked([*plan.rounds, *plan.curve_rounds], on_progress)
    tested, curve = score_rounds(examples, islice(rounds, len(plan.rounds)), now), []
    for turn in rounds:
        with suppress(DataError):  # The first points of the learning curve may have too little mail.
            curve.append((len(turn.train), score_rounds(examples, [turn], now)))

    spam = int(tested.is_spam.sum())
    ham = len(tested.is_spam) - spam
    results = judge_profiles(config.profiles, tested.log_odds, tested.is_spam, tagged_cost)
    chosen = recommended(results)
    why = list(advice(results, spam, tagged_cost))
    mislabelled = tables.mislabelled_table(tested, examples, subjects)
    area = auc(tested.log_odds, tested.is_spam)
    caught, blocked = spam - chosen.passed_spam, chosen.tagged_ham + chosen.withheld_ham
    return Report(
        "What the filter is worth on this mail",
        f"{plan.description} Tested on {ham:,} real messages and {spam:,} spams.",
        {
            "method": plan.method,
            "rounds": len(plan.rounds),
            "messages": len(examples),
            "ham": ham,
            "spam": spam,
            "auc": area,
            "configured_profile": config.profile,
            "recommended_profile": chosen.profile,
            "why": why,
        },
        [
            Headline("Recommended profile", chosen.profile, f"the config has {config.profile}"),
            Headline("Spam it catches", columns.percent(caught / spam), f"{caught:,} of {spam:,}"),
            Headline("Real mail it blocks", columns.percent(blocked / ham), f"{blocked:,} of {ham:,}"),
            Headline("Ranking error, (1−AUC)%", f"{100 * (1 - area):.4f}", "0 is perfect, 50 is guessing"),
        ],
        [*why, *_caveats(examples, plan, config, len(mislabelled.rows))],
        {
            "At a glance": charts(tested, [each.arrived for each in examples], curve),
            "Profiles": [
                tables.outcomes_table(results, chosen.profile),
                tables.profiles_table(tested, config.profiles, chosen.profile),
            ],
            "The model": [tables.members_table(tested), tables.reliability_table(tested)],
            "Labels to check": [mislabelled],
        },
    )


def _caveats(examples: Sequence[Example], plan: Plan, config: Config, suspects: int) -> Iterator[str]:
    if suspects:
        yield f"Labels that look wrong: {suspects:,}. Check them first: they count as the filter's errors."
    if plan.method is Method.CROSS_VALIDATE:
        yield "Cross-validation trains on later mail too, so expect the live filter to do a little worse."
    ham = count_distinct([each.features for each in examples if each.trusted and not each.is_spam])
    if config.policy.harshest_action != "reject":
        yield f"These are the profiles' full actions; the config stops at {config.policy.harshest_action}."
    elif ham < config.policy.min_tested_ham:
        yield (
            f"Until a model has been tested on {config.policy.min_tested_ham:,} distinct real messages, "
            "the daemon only tags, whatever the profile."
        )
