"""Puts into words what the engine will do with a sender's mail, now that the lists have changed."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing

from spamd.engine.decision import Outcome
from spamd.engine.forecast import Forecast
from spamd.engine.reasons import meaning_of
from spamd.mail.domains import registered_domain
from spamd.policy.actions import Action
from spamd.policy.rules import rules_named
from spamd.recipients import Directory
from spamd.store.lists import Kind
from spamd.translation import N_, _
from spamd.web.access import config, viewer
from spamd.web.notices import Notice, named

_SENTENCES = {
    Action.ACCEPT: N_("Mail from %(senders)s will reach the inbox."),
    Action.TAG: N_("Mail from %(senders)s will be delivered with a spam mark."),
    Action.QUARANTINE: N_("Mail from %(senders)s will be held."),
    Action.REJECT: N_("Mail from %(senders)s will be refused."),
}
# These decide whatever the lists and the score say, as the admin's rules do.
_OVERRULING = ("NEVER_FILTER", "SPAM_TRAP", "STAFF_ONLY")


def foretell(owner: str, entries: Collection[str], added_to: Kind | None = None) -> Iterator[Notice]:
    """Say what will happen to each entry's mail. If they were just added, also say where they fall short."""
    if config().milter.shadow:
        yield Notice("caveat", _("The filter is only being tried out, so for now it stops no mail."))
        return
    with closing(Forecast(config(), owner)) as forecast:
        yield from _outcomes(forecast, added_to, entries)
        if added_to:
            yield from _exceptions(forecast, added_to, entries)
            for entry in entries:
                yield from _wider_offer(forecast, added_to, entry)


def _outcomes(forecast: Forecast, kind: Kind | None, entries: Collection[str]) -> Iterator[Notice]:
    by_wording = defaultdict[tuple[str, str, bool], list[str]](list)
    for entry in entries:
        outcome = forecast.outcome(entry)
        is_overruled = kind is not None and not _follows(outcome, kind)
        by_wording[_sentence(outcome), _cause(outcome, entry), is_overruled].append(entry)
    for (sentence, cause, is_overruled), alike in by_wording.items():
        yield Notice(
            "caveat" if is_overruled else "done", f"{_(sentence, senders=named(alike))} {cause}".strip()
        )


def _follows(outcome: Outcome, kind: Kind) -> bool:
    """Return whether the outcome is what an entry on this list asks for."""
    if kind == "allow":
        return outcome.action is Action.ACCEPT
    return outcome.action is not Action.ACCEPT and "BLOCK_LIST" in outcome.reasons


def _overruling(outcome: Outcome) -> list[str]:
    return [code for code in outcome.reasons if code in _OVERRULING or rules_named([code])]


def _sentence(outcome: Outcome) -> str:
    if "ALLOW_LIST" in outcome.reasons and outcome.action is Action.ACCEPT:
        return N_("Mail from %(senders)s will reach the inbox, unless it is forged.")
    if "OWNER_UNKNOWN" in outcome.reasons or "CORRECTED_SPAM" in outcome.reasons:
        return N_("Mail from %(senders)s will be treated as spam.")
    if outcome.entry or _overruling(outcome):
        return _SENTENCES[outcome.action]
    return N_("Mail from %(senders)s will be filtered as usual.")


def _cause(outcome: Outcome, entry: str) -> str:
    """Return what decides in the entry's place, if anything does. Users are not shown the admin's lists."""
    overruling, is_anothers = _overruling(outcome), outcome.entry not in ("", entry)
    if "CORRECTED_SPAM" in outcome.reasons:
        return _("That is because a message from there was marked as spam.")
    if not viewer().owner:
        causes = [f"the entry {outcome.entry} matches"] if is_anothers else []
        causes += [meaning_of(code) or code for code in overruling]
        return f"The reason: {'; '.join(causes)}." if causes else ""
    if overruling or (outcome.entry and "OWN_LIST" not in outcome.reasons):
        return _("A setting of your mail administrator decides that.")
    return _("Your entry %(entry)s decides that.", entry=outcome.entry) if is_anothers else ""


def _exceptions(forecast: Forecast, kind: Kind, entries: Collection[str]) -> Iterator[Notice]:
    """Say for which senders, and at which addresses, the entries do not apply."""
    if rivals := forecast.exceptions(kind, entries):
        text = _(
            "This does not apply to %(senders)s: a narrower entry on your other list comes first.",
            senders=named(each.entry for each in rivals),
        )
        if not viewer().owner:
            pairs = named(f"{each.entry} for {each.scope or 'the site'}" for each in rivals)
            text = f"These entries on {rivals[0].kind} lists still come first: {pairs}."
        yield Notice("caveat", text)
    with closing(Directory(config())) as directory:
        spared = [
            outcome.recipient
            for usual, *others in map(forecast.outcomes, entries)
            if _follows(usual, kind) or (directory.is_shared(usual.recipient) and not _overruling(usual))
            for outcome in (usual, *others)
            if not _follows(outcome, kind) and viewer().may_see(outcome.recipient)
        ]
        shared = list(filter(directory.is_shared, spared))
    if shared:
        text = _(
            "This does not apply to mail to %(addresses)s, which others read too.", addresses=named(shared)
        )
        yield Notice("caveat", text)
    if others := [address for address in spared if address not in shared]:
        yield Notice("caveat", _("This does not apply to mail to %(addresses)s.", addresses=named(others)))


def _wider_offer(forecast: Forecast, kind: Kind, entry: str) -> Iterator[Notice]:
    """Offer to cover the subdomains too, since people type the name of a firm's website."""
    if not entry.startswith("@"):
        return
    domain = registered_domain(entry[1:])
    outcome = forecast.outcome(wider := f"*.{domain}")
    if not (outcome.entry and _follows(outcome, kind)):
        example = f"@mail.{domain}" if entry == f"@news.{domain}" else f"@news.{domain}"
        text = _(
            "This covers only addresses that end in %(entry)s, and firms often write from others, "
            "such as %(example)s. The entry %(wider)s covers them all.",
            entry=entry,
            example=example,
            wider=wider,
        )
        yield Notice("caveat", text, offer=(kind, wider))
