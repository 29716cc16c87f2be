"""Which of the users' labels other evidence bears out.

The voices are the shared model's and those of other users who say the same of like mail. Spam needs two, and
real mail one. Each question is put to a model or a layer that has not seen the label.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from spamd.model.layers import UNLIKE
from spamd.odds import LIKELY, SURE
from spamd.store.events import Authority, LabelEvent
from spamd.training.layers import Background, ScoredMail, fit_layer

# Spam that poses as a reply reaches odds of 99 for real mail, and is left in inboxes.
_PLAINLY_REAL = -math.log(999)
_ALIKE = 0.25
_USER_FOLDS = 10
_FOLDS = 3
_SAMPLE = 800


class Claim(NamedTuple):
    event: LabelEvent
    user: str
    mail: ScoredMail
    # False for mail that merely lies in an inbox, with nothing to show that it is wanted.
    is_vouched: bool

    @property
    def is_sure(self) -> bool:
        return self.mail.log_odds > SURE if self.mail.is_spam else self.mail.log_odds < -SURE

    @property
    def is_rescue(self) -> bool:
        """Of real mail: the model would tag it, and we did not pass it when it came."""
        return self.mail.log_odds > LIKELY and self.event.authority == Authority.STATED


def borne_out(
    claims: Sequence[Claim], learned: Sequence[ScoredMail], given: Sequence[ScoredMail], *, is_alone: bool
) -> list[Claim]:
    """`learned` and `given` are shared already, and the model has yet to learn the latter."""
    background = Background([*learned, *given, *(claim.mail for claim in claims if claim.is_sure)])
    reports, real = ([claim for claim in claims if claim.mail.is_spam == side] for side in (True, False))
    kept = [*(each for each in given if not each.is_spam), *(claim.mail for claim in real if claim.is_sure)]
    spam = _spam(reports, kept, background)

    new_spam = [*(each for each in given if each.is_spam), *(claim.mail for claim in spam)]
    real = _worth_learning(real, new_spam, background)
    rescued = [claim for claim in real if claim.is_rescue and claim.is_vouched]
    passed = [claim for claim in real if not claim.is_rescue]
    voices = _voices(rescued, (), background)
    return [
        *spam,
        *(claim for claim in rescued if is_alone or voices[claim.event.id]),
        *_unlike_spam(passed, [*learned, *given, *(claim.mail for claim in spam)]),
    ]


def _spam(reports: Sequence[Claim], kept: Sequence[ScoredMail], background: Background) -> list[Claim]:
    """The model has one voice if it would tag, and both if it is sure."""
    # It may be sure by chance of one among a user's reports of a list or a sender that it doubts.
    doubted = {(claim.user, claim.mail.kind) for claim in reports if not claim.is_sure}
    contested = [claim for claim in reports if (claim.user, claim.mail.kind) in doubted]
    voices = _voices(contested, kept, background)
    voices.update(claim.event.id for claim in contested if claim.mail.log_odds > LIKELY)
    return [c for c in reports if (c.user, c.mail.kind) not in doubted or voices[c.event.id] >= 2]


def _worth_learning(
    real: Sequence[Claim], new_spam: Sequence[ScoredMail], background: Background
) -> list[Claim]:
    """Mail that nobody vouches for counts if it is plainly real, or new spam would get it tagged."""
    danger = [each for each in new_spam if each.log_odds < SURE]
    layer = fit_layer(danger, (), background) if danger and real else None

    def is_in_danger(mail: ScoredMail) -> bool:
        return (layer.applied(mail.tokens, mail.log_odds) if layer else mail.log_odds) > LIKELY

    return [c for c in real if c.is_vouched or c.mail.log_odds < _PLAINLY_REAL or is_in_danger(c.mail)]


def _voices(claims: Sequence[Claim], anchors: Sequence[ScoredMail], background: Background) -> Counter[int]:
    """For claims of one class: how many other users, or groups of them, say the same of like mail."""
    users, voices = sorted({claim.user for claim in claims}), Counter[int]()
    for fold in range(min(len(users), _USER_FOLDS) if len(users) > 1 else 0):
        speakers = set(users[fold::_USER_FOLDS])
        layer = fit_layer([claim.mail for claim in claims if claim.user in speakers], anchors, background)
        for event, user, (tokens, is_spam, *_), _ in claims:
            if user not in speakers and layer.likeness(tokens) * (1 if is_spam else -1) > _ALIKE:
                voices[event.id] += 1
    return voices


def _unlike_spam(claims: Sequence[Claim], shared: Sequence[ScoredMail]) -> list[Claim]:
    """The real mail that can be told from the shared spam, of the users for whose mail that mostly holds."""
    spam, ham = ([each for each in shared if each.is_spam == side] for side in (True, False))
    if not (spam and claims):
        return list(claims)
    found, background = [], Background(shared)
    for fold in range(min(len(claims), _FOLDS)):
        others = [claim for number, claim in enumerate(claims) if number % _FOLDS != fold]
        others.sort(key=lambda claim: not claim.is_sure)
        real = [*ham[-_SAMPLE // 4 :], *(claim.mail for claim in others[-_SAMPLE:])]
        layer = fit_layer([*spam[-_SAMPLE:], *real], (), background)
        found += [claim for claim in claims[fold::_FOLDS] if layer.likeness(claim.mail.tokens) < UNLIKE]
    # Apart, or plainly real mail would carry a user's doubtful mail with it.
    passed, all_of = (Counter((claim.user, claim.is_sure) for claim in some) for some in (found, claims))
    return [claim for claim in found if 2 * passed[key := (claim.user, claim.is_sure)] > all_of[key]]
