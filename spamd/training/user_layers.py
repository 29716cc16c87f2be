"""Gives each user whose word the shared model does not follow a layer of their own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from spamd.learning.words import Person
from spamd.model.layers import Layer
from spamd.odds import SURE
from spamd.store.events import Authority, Reason
from spamd.store.history import NO_KEY
from spamd.store.runs import OutOfFold
from spamd.training.layers import Background, ScoredMail, fit_layer
from spamd.training.resolve import Audience, KnownMessage, Label
from spamd.users import SITE

_IN_FORCE = (Reason.SHARED, Reason.UNSUPPORTED, Reason.OVERRULED, Reason.DOUBTFUL)
_SAME_SCORE = 3.5


class _Sorted(NamedTuple):
    arrived: float
    mail: ScoredMail


def user_layers(
    labels: Sequence[Label],
    mail: Mapping[bytes, KnownMessage],
    tested: OutOfFold,
    earlier: Mapping[bytes, float],
    person: Person,
) -> dict[tuple[str, ...], Layer]:
    """By each user's names. `tested` is the new model's; `earlier` has log odds for what it did not learn."""
    own, rest = defaultdict[str, list[_Sorted]](list), defaultdict[str, list[_Sorted]](list)
    names = defaultdict[str, set[str]](set)
    for event, _, audience, reason in sorted(labels, key=lambda label: label.event.id):
        if event.user == SITE or event.authority == Authority.AUTOLEARN or reason not in _IN_FORCE:
            continue
        key, user, is_spam = event.identity, person(event.user), event.label == "spam"
        log_odds = tested[key][1] if key in tested else earlier.get(key, 0.0)
        # Others may outvote a correction even though it is shared.
        is_outvoted = event.corrects and (log_odds < SURE if is_spam else log_odds > 0)
        side = own if audience is Audience.USER or is_outvoted else rest
        side[user].append(_Sorted(mail[key].arrived, mail[key].scored(is_spam, log_odds)))
        names[user] |= {user, event.user}
    if not own:
        return {}
    shared = [mail[key].scored(*scored) for key, scored in tested.items()]
    background, usual = Background(shared), defaultdict(list)
    for each in shared:
        usual[each.kind, each.is_spam].append(each.log_odds)
    layers = {}
    for user, corrected in own.items():
        turned = _turned_against(corrected, rest[user], usual)
        anchors = [each.mail for each in rest[user] if (each.mail.kind, each.mail.is_spam) not in turned]
        layers[tuple(sorted(names[user]))] = fit_layer(
            [each.mail for each in corrected], anchors, background, turned
        )
    return layers


def _turned_against(
    own: Sequence[_Sorted], rest: Sequence[_Sorted], usual: Mapping[tuple[int, bool], list[float]]
) -> set[tuple[int, bool]]:
    """The lists and senders, each with its usual class, of which this user now says the opposite.

    Not so a list that they go on keeping, or whose spam alone they report.
    """
    reports, others = defaultdict(list), defaultdict(list)
    for each in own:
        reports[each.mail.kind, not each.mail.is_spam].append(each)
    for each in rest:
        others[each.mail.kind, each.mail.is_spam].append(each.arrived)
    turned = set()
    for (kind, was_spam), said in reports.items():
        first, score = min(each.arrived for each in said), median(each.mail.log_odds for each in said)
        goes_on = sum(arrived > first for arrived in others[kind, was_spam]) >= len(said)
        is_usual = abs(score - median(usual.get((kind, was_spam)) or [score])) < _SAME_SCORE
        if kind != NO_KEY and is_usual and not goes_on:
            turned.add((kind, was_spam))
    return turned
