"""The way of one message: read it, look up its history, score it, and rule on it for each recipient.

The daemon, `check` and `explain` all take these steps. `spamd.model.formula` makes the score,
`spamd.policy.rules` gives the action that it earns, and only `Engine._capped` softens that. An admin's rule
that matches then takes its place. The engine knows no MTA and changes nothing.
"""

import time
from collections.abc import Callable, Iterable
from typing import BinaryIO, NamedTuple

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.engine.decision import Decision, Envelope, Outcome
from spamd.engine.lookups import Lookups, MessageContext
from spamd.features import ParsedMessage, extract, extract_all
from spamd.model import Model, Score, shipped_model
from spamd.model.folder import ModelFolder
from spamd.model.formula import terms_of
from spamd.policy.actions import Action, harshest, mildest
from spamd.policy.admin_rules import harshest_for_rules
from spamd.policy.rulebook import UserRules
from spamd.policy.rules import RULE_PREFIX, RuleVerdict, Ruling, action_for, demands_tag, is_unblemished, rule

_NO_ENVELOPE = Envelope()


class Scored(NamedTuple):
    """What holds for all recipients."""

    context: MessageContext
    score: Score
    demands_tag: bool


class Engine:
    @classmethod
    def from_state(cls, config: Config) -> "Engine":
        """Return an engine with the site's active model."""
        return cls(config, ModelFolder(config.state_dir).load_active())

    def __init__(
        self,
        config: Config,
        model: Model | None,
        on_fault: Callable[[str], None] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """An unreadable database raises an error. With `on_fault` it is reported, and spam is only tagged."""
        self.config = config
        self.model = model
        # Until the site has a model of its own, the shipped weights score its mail.
        self.scorer = model or shipped_model()
        self.lookups = Lookups(config, model, on_fault, clock)
        self._clock = clock

    def read(self, source: bytes | BinaryIO) -> ParsedMessage:
        return extract(source, with_content=self.lookups.has_rules())

    def decide(
        self, message: bytes | BinaryIO | ParsedMessage, envelope: Envelope = _NO_ENVELOPE
    ) -> Decision:
        parsed = message if isinstance(message, ParsedMessage) else self.read(message)
        return self._decision(self._score(self.lookups.of(parsed, envelope)), envelope)

    def decide_all(self, messages: Iterable[bytes], envelope: Envelope = _NO_ENVELOPE) -> list[Decision]:
        """Return each message's decision. Taking one step at a time for all keeps the CPU's caches warm."""
        parsed = extract_all(messages, with_content=self.lookups.has_rules())
        scores = list(map(self._score, self.lookups.of_all(parsed, envelope)))
        return [self._decision(scored, envelope) for scored in scores]

    def close(self) -> None:
        self.lookups.close()

    def _decision(self, scored: Scored, envelope: Envelope) -> Decision:
        context, score, _ = scored
        # The owners of a shared address get one copy, so the mildest of their outcomes is that address's.
        outcomes = [
            min((self._outcome(scored, to, owner) for owner in self.lookups.owners(to)), key=_harshness)
            for to in envelope.recipients or ("",)
        ]
        mildest_outcome = min(outcomes, key=_harshness)
        signals = dict.fromkeys(context.evidence.signals, 0.0) | score.signals
        terms = terms_of(self.scorer.manifest.formula, score)
        return Decision(
            "unscored",
            Action.ACCEPT,
            model=self.model.manifest.version if self.model else None,
            bayes=score.view.bayes if self.model else None,
            logistic=score.view.logistic if self.model else None,
            unguarded=score.unguarded,
            guarded=any(reason.startswith("GUARD_") for reason in mildest_outcome.reasons),
            outcomes=tuple(outcomes) if envelope.recipients else (),
            signals={name.upper(): round(weight, 3) for name, weight in signals.items()},
            evidence=context.evidence,
            shared_log_odds=score.log_odds,
            terms={name: round(weight, 3) for name, weight in terms.items()},
        ).for_outcome(mildest_outcome)

    def _score(self, context: MessageContext) -> Scored:
        features, history, evidence = context.parsed.features, context.history, context.evidence
        score = self.scorer.score(features, history, evidence)
        return Scored(context, score, demands_tag(score.signals, context.is_contact))

    def _outcome(self, scored: Scored, recipient: str, user: str) -> Outcome:
        context, score, _ = scored
        rules = self.lookups.rulebook.rules_for(context.matches, recipient, user)
        ruling = rule(
            self.config,
            rules,
            score.log_odds,
            self.lookups.correction(context, user),
            context.parsed.features.gtube,
            has_model=self.model is not None,
            must_tag=scored.demands_tag,
        )
        action, cap = self._capped(ruling, rules, scored, recipient)
        reasons = (*ruling.reasons, *cap)
        if self.model is None:
            reasons += ("NO_MODEL",)
        elif ruling.by_score and self._earned(rules, score.unguarded) != self._earned(rules, score.log_odds):
            reasons += (score.doubt,)
        if score.excerpt is not None and action is not Action.ACCEPT:
            reasons += ("EXCERPT",)
        if (verdict := context.verdicts.get(recipient)) and rules.listed != "unfiltered":
            action, reasons = self._overruled(verdict, action, reasons)
        if self.lookups.is_faulty:
            reasons += ("NO_HISTORY",)
        listed: tuple[str, ...] = ()
        if rules.entry and ("ALLOW_LIST" in reasons or "BLOCK_LIST" in reasons):
            listed = rules.entry.entry, "" if rules.own else rules.entry.scope
        return Outcome(recipient, action, ruling.log_odds, ruling.required, reasons, *listed)

    def _overruled(
        self, verdict: RuleVerdict, action: Action, reasons: tuple[str, ...]
    ) -> tuple[Action, tuple[str, ...]]:
        """Put the admin's rules in the place of all else, except that a tag delivers nothing that is held."""
        named = tuple(RULE_PREFIX + name for name in verdict.names) + ("FILES_UNREAD",) * verdict.is_guess
        ruled = mildest(verdict.action, harshest_for_rules(self.config))
        if ruled is not verdict.action:
            named += ("CAPPED",)
        if ruled.severity > Action.TAG.severity:
            if verdict.awaits_proof:
                ruled, named = Action.TAG, (*named, "NO_DNS")
            elif self.lookups.rulebook.admin_rules.is_incomplete:
                ruled = Action.TAG  # The database may have an accept rule.
            else:
                return ruled, (*named, "STAFF_ONLY")
        if ruled is Action.TAG and action.severity > Action.TAG.severity:
            return action, (*named, *reasons)
        return ruled, named

    def _capped(
        self, ruling: Ruling, rules: UserRules, scored: Scored, recipient: str
    ) -> tuple[Action, tuple[str, ...]]:
        """Return the action that the site allows and the evidence supports, and the guard's reason."""
        if ruling.action is Action.ACCEPT:
            return ruling.action, ()
        action = mildest(ruling.action, Action(self.config.policy.harshest_action))
        if action.severity <= Action.TAG.severity:
            return action, ()
        if scored.context.evidence.resolver_failed:
            return Action.TAG, ("NO_DNS",)
        if self.lookups.is_faulty:
            # What we cannot read may be a user's word that such mail is real.
            return Action.TAG, ()
        if ruling.reasons == ("BLOCK_LIST",) and self.lookups.rulebook.awaits_owner(recipient):
            # The owner's own allow list may overrule the site's block.
            return Action.TAG, ("OWNER_UNKNOWN",)
        if not ruling.by_score:
            return action, ()
        if self.model is None:
            return Action.TAG, ()
        if self.model.manifest.converted:
            return Action.TAG, ("GUARD_CONVERTED",)
        if self.model.manifest.tested_ham < self.config.policy.min_tested_ham:
            return Action.TAG, ("GUARD_UNTESTED",)
        if self._clock() - self.model.manifest.taught > self.config.policy.stale_after_days * DAY:
            return Action.TAG, ("GUARD_STALE",)
        if is_unblemished(scored.score.signals):
            return Action.TAG, ("GUARD_ESTABLISHED",)
        corroborated = mildest(action, harshest(self._earned(rules, scored.score.tested), Action.TAG))
        if corroborated is not Action.TAG and self.lookups.rulebook.awaits_owner(recipient):
            return Action.TAG, ("OWNER_UNKNOWN",)
        return corroborated, () if corroborated is action else ("GUARD_IN_PART",)

    def _earned(self, rules: UserRules, log_odds: float) -> Action:
        return action_for(log_odds, self.config.profiles.named(rules.profile))


def _harshness(outcome: Outcome) -> tuple[int, bool, float]:
    """Return a key that sorts the mildest first. What one's own list holds is in no digest, so is harsher."""
    return outcome.action.severity, "OWN_LIST" in outcome.reasons, -outcome.required
