"""Whether other evidence bears out users' labels that the shared model is not sure of.

Each question is put to a layer that has not seen the label.
"""

from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from spamd.model.layers import UNLIKE
from spamd.odds import LIKELY, SURE
from spamd.store.events import Authority, LabelEvent
from spamd.training.layers import Background, Scored, fit_layer

_ALIKE = 0.25
_USER_FOLDS = 10
_FOLDS = 3
_SAMPLE = 800


class Claim(NamedTuple):
    event: LabelEvent
    user: str
    mail: Scored


def supported_spam(
    sure: Sequence[Claim], unsure: Sequence[Claim], kept: Sequence[Scored], background: Background
) -> list[Claim]:
    """Unless the model is sure, a report needs two voices: other users', or the model's if it would tag."""
    # It may be sure by chance of one among a user's reports of a list or a sender that it doubts.
    doubted = {(claim.user, claim.mail.kind) for claim in unsure}
    contested = [*unsure, *(claim for claim in sure if (claim.user, claim.mail.kind) in doubted)]
    voices = _voices(contested, kept, background)
    return [
        *(claim for claim in sure if (claim.user, claim.mail.kind) not in doubted),
        *(claim for claim in contested if voices[claim.event.id] + (claim.mail.log_odds > LIKELY) >= 2),
    ]


def supported_ham(
    claims: Sequence[Claim],
    vouched: Container[int],
    new_spam: Sequence[Scored],
    background: Background,
    *,
    is_alone: bool,
) -> list[Claim]:
    """Mail that we would tag needs another user's voice, unless we passed it when it came.

    The rest is learned if its user vouches for it or new spam endangers it, unless it is just like spam.
    """
    danger = [each for each in new_spam if each.log_odds < SURE]
    layer = fit_layer(danger, (), background) if danger and claims else None
    tagged, worthwhile = [], []
    for claim in claims:
        event, _, (tokens, _, log_odds, _) = claim
        if log_odds > LIKELY and event.authority == Authority.STATED:
            tagged += [claim] if event.id in vouched else []
        elif event.id in vouched or (layer.applied(tokens, log_odds) if layer else log_odds) > LIKELY:
            worthwhile.append(claim)
    voices = _voices(tagged, (), background)
    spam = [*(each for each in background.mail if each.is_spam), *new_spam]
    return [claim for claim in tagged if is_alone or voices[claim.event.id]] + _unlike_spam(
        worthwhile, spam, background
    )


def _voices(claims: Sequence[Claim], anchors: Sequence[Scored], background: Background) -> Counter[int]:
    """For claims of one class: how many other users, or groups of them, say the same of like mail."""
    users, voices = sorted({claim.user for claim in claims}), Counter[int]()
    for fold in range(min(len(users), _USER_FOLDS) if len(users) > 1 else 0):
        speakers = set(users[fold::_USER_FOLDS])
        layer = fit_layer([claim.mail for claim in claims if claim.user in speakers], anchors, background)
        for event, user, (tokens, is_spam, *_) in claims:
            if user not in speakers and layer.likeness(tokens) * (1 if is_spam else -1) > _ALIKE:
                voices[event.id] += 1
    return voices


def _unlike_spam(claims: Sequence[Claim], spam: Sequence[Scored], background: Background) -> list[Claim]:
    """The real mail that can be told from this spam, of the users for whose mail that mostly holds."""
    found, ham = [], [each for each in background.mail if not each.is_spam][-_SAMPLE // 4 :]
    for fold in range(min(len(claims), _FOLDS)):
        others = [claim.mail for number, claim in enumerate(claims) if number % _FOLDS != fold]
        layer = fit_layer([*spam[-_SAMPLE:], *ham, *others[-_SAMPLE:]], (), background)
        found += [claim for claim in claims[fold::_FOLDS] if layer.likeness(claim.mail.tokens) < UNLIKE]
    passed, all_of = (Counter(claim.user for claim in some) for some in (found, claims))
    return [claim for claim in found if 2 * passed[claim.user] > all_of[claim.user]]
