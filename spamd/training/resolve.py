"""Decides what each label counts for. Label events in; for each, its weight, its audience and the reason out.

One user's word holds for that user. It holds for everyone only if other evidence bears it out: the shared
model, which has not seen it, or else the labels of other users. Nothing here reads or writes anything.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Mapping, Sequence
from enum import Enum
from statistics import median
from typing import NamedTuple

from spamd.config.fields import DAY
from spamd.config.training import TrainingSection
from spamd.features import Features
from spamd.learning.words import Person, last_words, strongest
from spamd.odds import LIKELY
from spamd.sender.evidence import Evidence
from spamd.store.events import Authority, LabelEvent, Reason
from spamd.store.history import Keys
from spamd.store.runs import OutOfFold
from spamd.training.fit.folds import near_duplicate_groups
from spamd.training.layers import ScoredMail
from spamd.training.support import Claim, borne_out
from spamd.users import SITE

_WEIGHED = (Reason.SHARED, Reason.UNSUPPORTED, Reason.DOUBTFUL)
_FEW_TAGGED = 3
_A_HABIT = 3
# Sound mail, even of a new kind, has under 2% of its labels against typical scores; wrong labels, half.
_MIXED_UP_SHARE = 0.08
_MIXED_UP_KINDS = 8
_MIXED_UP_KINDS_ONE_WAY = 100


class Audience(Enum):
    EVERYONE = "everyone"
    USER = "the user"
    NOBODY = "nobody"
    REVIEW = "nobody, until the admin has reviewed it"


class Label(NamedTuple):
    event: LabelEvent
    weight: float
    audience: Audience
    reason: Reason

    @property
    def is_spam(self) -> bool:
        return self.event.label == "spam"


class KnownMessage(NamedTuple):
    arrived: float
    keys: Keys
    features: Features
    evidence: Evidence

    def scored(self, is_spam: bool, log_odds: float) -> ScoredMail:
        return ScoredMail(self.features.tokens, is_spam, log_odds, self.keys.kind)


class Witness(NamedTuple):
    """The shared model so far."""

    # For every message, from a model that had not seen its label.
    log_odds: Mapping[bytes, float]
    learned: OutOfFold


class Circumstances(NamedTuple):
    training: TrainingSection
    now: float
    person: Person
    run: int | None = None  # The one that is at work.
    rolled_back: Collection[int] = ()
    # Those who get mail here or have a mailbox, whether or not they have labelled any.
    users: Collection[str] = ()
    # The keys of our outgoing mail.
    sent: Container[int] = ()


def resolve(
    events: Sequence[LabelEvent],
    mail: Mapping[bytes, KnownMessage],
    witness: Witness | None,
    site: Circumstances,
) -> list[Label]:
    """A label for each person's last word on a message. At most one of a message's is for everyone."""
    pending = {event.id: Reason.ROLLED_BACK for event in events if _is_rolled_back(event, site)}
    words = _words(events, pending, site.person)
    if witness and (mixed_up := dict.fromkeys(_mixed_up(words, mail, witness, site), Reason.MIXED_UP)):
        pending |= mixed_up
        words = _words(events, pending, site.person)

    piled_up, only_user = _piled_up(words, site.person), _only_user(words, site)
    reasons = {
        word.id: Reason.PILED_UP if word.id in piled_up else _reason(word, mail, witness, site, only_user)
        for word in words
    }
    if witness:
        reasons |= dict.fromkeys(_borne_out(words, reasons, mail, witness, site, only_user), Reason.SHARED)

    by_message = defaultdict(list)
    for word in words:
        if reasons[word.id] in (Reason.SHARED, Reason.AUTOLEARN):
            by_message[word.identity].append(word)
    labels = [Label(event, 0, Audience.REVIEW, pending[event.id]) for event in events if event.id in pending]
    for word in words:
        reason, rivals = reasons[word.id], by_message.get(word.identity, ())
        if word in rivals and word is (deciding := strongest(rivals)):
            weight = 1 if reason is Reason.SHARED else site.training.opinion_weight
            labels.append(Label(word, weight, Audience.EVERYONE, reason))
            continue
        if word in rivals and word.label != deciding.label:
            reason = Reason.OVERRULED if word.authority == Authority.STATED else Reason.DOUBTFUL
        is_own = reason in (Reason.UNSUPPORTED, Reason.OVERRULED) and word.user != SITE
        labels.append(Label(word, is_own, Audience.USER if is_own else Audience.NOBODY, reason))
    return labels


def _words(events: Sequence[LabelEvent], without: Collection[int], person: Person) -> list[LabelEvent]:
    by_message = defaultdict(list)
    for event in events:
        if event.id not in without:
            by_message[event.identity].append(event)
    return [word for about in by_message.values() for word in last_words(about, person)]


def _reason(
    word: LabelEvent,
    mail: Mapping[bytes, KnownMessage],
    witness: Witness | None,
    site: Circumstances,
    only_user: str | None,
) -> Reason:
    """What holds before any evidence is weighed."""
    is_spam = word.label == "spam"
    if word.authority == Authority.AUTOLEARN and not is_spam:
        return Reason.WAITING  # Tagged, and lying unread in an inbox.
    is_unseen = word.authority == Authority.AUTOLEARN or (word.authority == Authority.KEPT and word.unread)
    if is_unseen and site.now - mail[word.identity].arrived < site.training.grace_days * DAY:
        return Reason.WAITING
    if word.authority == Authority.AUTOLEARN:
        # Not mail that only a list or one user's own word had tagged.
        is_ours = witness and witness.log_odds[word.identity] > LIKELY and site.training.opinion_weight
        return Reason.AUTOLEARN if is_ours else Reason.DOUBTFUL
    if not witness or word.state == "accepted" or witness.learned.get(word.identity, (None,))[0] == is_spam:
        return Reason.SHARED
    if _is_merely_kept(word) or word.authority < Authority.STATED:
        return Reason.DOUBTFUL
    return Reason.SHARED if site.person(word.user) in (SITE, only_user) else Reason.UNSUPPORTED


def _is_merely_kept(word: LabelEvent) -> bool:
    """It lies in an inbox, and nobody had to move it there. Spam that we missed is left there too."""
    return (
        word.label == "ham"
        and not word.corrects
        and (word.source == "folder" or word.authority < Authority.STATED)
    )


def _borne_out(
    words: Sequence[LabelEvent],
    reasons: Mapping[int, Reason],
    mail: Mapping[bytes, KnownMessage],
    witness: Witness,
    site: Circumstances,
    only_user: str | None,
) -> set[int]:
    claims, learned, given = list[Claim](), list[ScoredMail](), list[ScoredMail]()
    wanted = _wanted(words, mail, witness, site)
    for word in words:
        if word.authority > Authority.AUTOLEARN and reasons[word.id] in _WEIGHED:
            scored = mail[word.identity].scored(word.label == "spam", witness.log_odds[word.identity])
            if reasons[word.id] is Reason.SHARED:
                (learned if word.identity in witness.learned else given).append(scored)
            else:
                # Users of one name may be one person.
                user = site.person(word.user).partition("@")[0]
                claims.append(Claim(word, user, scored, word.id in wanted or not _is_merely_kept(word)))
    found = borne_out(claims, learned, given, is_alone=bool(only_user)) if claims else []
    return {claim.event.id for claim in found}


def _wanted(
    words: Sequence[LabelEvent], mail: Mapping[bytes, KnownMessage], witness: Witness, site: Circumstances
) -> set[int]:
    """Kept mail that is from a correspondent, or whose user does junk the spam that we miss."""
    first_run, junked = dict[str, int | None](), Counter[str]()
    for word in sorted(words, key=lambda word: word.id):
        user = site.person(word.user)
        # What lay in Junk before we came may be another filter's doing.
        is_by_hand = first_run.setdefault(user, word.run) != word.run or word.corrects
        is_miss = word.label == "spam" and witness.log_odds[word.identity] <= LIKELY
        if is_by_hand and is_miss and word.authority == Authority.STATED:
            junked[user] += 1
    return {
        word.id
        for word in filter(_is_merely_kept, words)
        for keys in [mail[word.identity].keys]
        if junked[site.person(word.user)] >= _A_HABIT
        or any(key in site.sent for key in (keys.sender, *keys.replies))
    }


def _only_user(words: Sequence[LabelEvent], site: Circumstances) -> str | None:
    """The user who has given most of the labels, if the site knows of no other."""
    counts = Counter(site.person(word.user) for word in words)
    users = {*counts, *map(site.person, site.users)} - {SITE}
    return user if len(users) == 1 and counts[user := users.pop()] > counts[SITE] else None


def _is_rolled_back(event: LabelEvent, site: Circumstances) -> bool:
    was_shared = event.state == "counted" and event.reason == Reason.SHARED
    return was_shared and event.run in site.rolled_back and event.authority > 0 and event.label != "forget"


def _piled_up(words: Sequence[LabelEvent], person: Person) -> set[int]:
    """Where most tagged mail lies in inboxes, no rule files it into Junk: it is there by nobody's doing."""
    tagged = [
        word
        for word in words
        if word.source == "folder"
        and (word.authority == Authority.AUTOLEARN or (word.corrects and word.label == "ham"))
    ]
    counts = Counter((who, word.label) for word in tagged for who in (person(word.user), None))
    return {
        word.id
        for word in tagged
        if word.corrects
        and word.state != "accepted"
        and any(
            counts[who, "ham"] > max(counts[who, "spam"], _FEW_TAGGED) for who in (person(word.user), None)
        )
    }


def _mixed_up(
    words: Sequence[LabelEvent], mail: Mapping[bytes, KnownMessage], witness: Witness, site: Circumstances
) -> set[int]:
    """This run's batches that look like an accident: many messages are typical of the other class."""
    by_class = [[score for is_spam, score in witness.learned.values() if is_spam == kind] for kind in (0, 1)]
    if not all(by_class):
        return set()
    typical_ham, typical_spam = map(median, by_class)
    batches = defaultdict(list)
    for word in words:
        is_new = word.run == site.run and word.state == "counted" and word.authority > Authority.AUTOLEARN
        if is_new and (word.user == SITE or word.source == "folder"):
            batches[word.source, word.user].append(word)

    def is_mixed_up(batch: list[LabelEvent]) -> bool:
        against = []
        for label in ("ham", "spam"):
            scores = {word.identity: witness.log_odds[word.identity] for word in batch if word.label == label}
            is_spam = label == "spam"
            wrong = [
                key for key, at in scores.items() if (at <= typical_ham if is_spam else at >= typical_spam)
            ]
            against.append(wrong if len(wrong) >= _MIXED_UP_SHARE * len(scores) else [])
        # A user may well junk real mail, but not junk real mail and rescue spam.
        fewest = _MIXED_UP_KINDS if all(against) or batch[0].user == SITE else _MIXED_UP_KINDS_ONE_WAY
        # Copies of one message are one mistake, and that may well be the model's.
        features = [mail[key].features for wrong in against for key in wrong]
        return len(features) >= fewest and len(set(near_duplicate_groups(features))) >= fewest

    found = {word.id for batch in batches.values() if is_mixed_up(batch) for word in batch}
    # A fault in the config is spread over all users' folders.
    rest = [word for (source, _), batch in batches.items() if source == "folder" for word in batch]
    rest = [word for word in rest if word.id not in found]
    return found | {word.id for word in (rest if rest and is_mixed_up(rest) else ())}
