"""Explains one recipient's outcome in two or three sentences that a helpdesk can pass on.

The first says what happened, and the others why. They speak to the recipient, and name no other. Users are
shown only held and refused mail, so only the sentences that such mail can get are marked for translation.
"""

from collections.abc import Iterable, Iterator

from spamd.admin.helpdesk import FoundRecipient
from spamd.engine.decision import Decision
from spamd.policy.rules import rules_named
from spamd.translation import N_, _

_MOST_SENTENCES = 3
_WORTH_TELLING = 0.1  # In log odds.

# By the action and the later state. The sentence under None stands for every state that has none.
_HAPPENED: dict[str, dict[str | None, str]] = {
    "accept": {None: "This message was delivered as normal mail."},
    "tag": {None: "This message was delivered with a spam mark, so it may be in your Junk folder."},
    "quarantine": {
        None: "This message was held, and nothing more is on record.",
        "held": N_("This message was held, and has not been delivered."),
        "confirmed": N_("This message was held, and has since been marked as spam."),
        "released": N_("This message was held, and was delivered later."),
        "releasing": N_("This message was held, and may have been delivered since."),
        "gone": "This message was held, and was later deleted without being delivered.",
        "hold queue": "This message was put in the mail server's hold queue, "
        "and only your mail administrator can tell whether it has left it.",
    },
    "reject": {
        None: N_("This message was refused, and the server that sent it was told so."),
        "released": N_("This message was refused, but a copy was kept and was delivered later."),
        "releasing": N_("This message was refused, but a copy was kept and may have been delivered since."),
    },
}
_NOT_CARRIED_OUT = {
    "SHADOW": "This message was delivered, since the filter was in shadow mode, in which it only watches.",
    "SPAMC": "The mail server only asked the filter for a verdict, and its own log says what it did then.",
}
_VERDICTS = {
    "accept": "The filter's verdict is to deliver it as normal mail.",
    "tag": "The filter's verdict is to mark it as spam.",
    "quarantine": "The filter's verdict is to hold it.",
    "reject": "The filter's verdict is to refuse it.",
}
_UNSCORED = "This message was delivered without being checked for spam."
_FAULTS = {
    "SCORER_TIMEOUT": "The filter took too long over it, and mail is let through rather than kept waiting.",
    "NO_MODEL": "The filter had not been trained yet.",
    "SPOOL_FAILED": "The filter could not write it to its disk, and mail is let through rather than lost.",
}
_OTHER_FAULT = "The filter had a fault at that moment, and mail is let through rather than lost."

# What decides whatever the score is.
_DECISIVE = {
    "NEVER_FILTER": "It was sent to an address whose mail is never filtered.",
    "GTUBE": N_("It contains the standard text for testing spam filters."),
    "SPAM_TRAP": N_("It was sent to an address that gets nothing but spam."),
    "CORRECTED_HAM": "You or your mail administrator had marked a message like it as real mail.",
}
_LISTED = {
    "BLOCK_LIST": {
        "own": N_("Its sender matches %(entry)s on your own list of blocked senders."),
        "domain": N_("Its sender matches %(entry)s on the list of blocked senders for %(domain)s."),
        "site": N_("Its sender matches %(entry)s on your mail administrator's list of blocked senders."),
        "unrecorded": N_("Its sender is on a list of blocked senders."),
    },
    "ALLOW_LIST": {
        "own": "Its sender matches %(entry)s on your own list of allowed senders.",
        "domain": "Its sender matches %(entry)s on the list of allowed senders for %(domain)s.",
        "site": "Its sender matches %(entry)s on your mail administrator's list of allowed senders.",
        "unrecorded": "Its sender is on a list of allowed senders.",
    },
}

_PROGRAM = N_("It carries a program that could harm your computer.")
# These come first, however little they add to the score.
_DANGERS = {
    "OWN_DOMAIN_FORGED": N_("It pretends to come from our own domain."),
    "ATTACH_EXECUTABLE": _PROGRAM,
    "ATTACH_PROGRAM": _PROGRAM,
    "DMARC_FAIL": N_("The sender's address seems to be forged."),
}
# Where the weights are no longer on record, the earlier ones are taken to be the more telling.
SPAM_SIGNS = {
    **_DANGERS,
    "OWN_DOMAIN_IN_NAME": N_("A stranger is using the name of our own domain."),
    "BRAND_IN_NAME": N_("It bears the name of a well-known company, but does not come from it."),
    "ATTACH_SCRIPT": N_("An attached page or picture runs a script when it is opened."),
    "RELAYED_TO_OTHER": N_("It was written to somebody else, and a stranger passed it on."),
    "BORROWED_NAME": N_("A stranger is using the name of somebody you may know."),
    "LOOK_ALIKE": N_("The sender's address only looks like a familiar one."),
    "UNUSUALLY_UNSIGNED": N_("Unlike this sender's earlier mail, it does not prove where it is from."),
    "BACKSCATTER": N_("It is an automatic answer to mail that nobody here sent."),
    "LINK_MISMATCH": N_("A link shows one website and leads to another."),
    **dict.fromkeys(
        ("SPAMHAUS_SBL", "SPAMHAUS_CSS", "SPAMHAUS_XBL", "SPAMCOP", "PSBL", "MAILSPIKE_BAD", "ZONE_CLIENT"),
        N_("The computer that sent it is known for sending spam."),
    ),
    "NETWORK_SPAM": N_("The network that it came from has sent nothing but spam."),
    **dict.fromkeys(
        ("SPAMHAUS_DBL", "SURBL", "URIBL", "ZONE_DOMAIN", "LINK_SPAM"),
        N_("It names a website that is known from spam."),
    ),
    "SENDER_SPAM": N_("This address has sent spam before."),
    **dict.fromkeys(("DOMAIN_SPAM", "SIGNER_SPAM"), N_("The sender's domain has sent spam before.")),
    "SCAM_WORDS": N_("It reads like a scam, and uses a free mailbox."),
    "NAME_MISMATCH": N_("The sender's name does not match the real address."),
    **dict.fromkeys(
        ("SPF_FAIL", "SPF_SOFT"), N_("It came from a computer that does not send mail for that address.")
    ),
    "SENDER_DOMAIN_MISSING": N_("Its return address does not exist."),
    "DISGUISED": N_("Some words are disguised to get past filters."),
    "NAME_DISGUISED": N_("The sender's name is disguised to get past filters."),
    "FROM_RANDOM_DOMAIN": N_("The sender's address reads like random letters."),
    "HIDDEN_TEXT": N_("Much of its text is hidden from the reader."),
    "LINK_LITERAL": N_("A link leads to a website with no name."),
    "ATTACH_PAGE": N_("A web page is attached, which is a common way to steal passwords."),
    "IMAGE_ONLY": N_("It is almost only pictures."),
    **dict.fromkeys(
        ("SPAMHAUS_PBL", "RDNS_GENERIC", "RDNS_NONE", "HELO_BAD"),
        N_("It did not come from a proper mail server."),
    ),
    "LINK_SHORTENER": N_("A link hides where it leads."),
    "LINK_FREE_HOSTING": N_("A link leads to a page that anybody could have put up."),
    "REPLY_FREE_MAIL": N_("An answer would go to a free mailbox, and not to the sender."),
    "REPLY_ELSEWHERE": N_("An answer would go to somebody other than the sender."),
    **dict.fromkeys(
        ("FROM_UNPROVEN", "ESTABLISHED_UNPROVEN", "OWN_DOMAIN_UNPROVEN"),
        N_("Nothing proves that it comes from the address that it shows."),
    ),
}
REAL_SIGNS = {
    "PRIOR_CORR": "Somebody here has exchanged mail with its sender before.",
    "REPLY_TO_US": "It answers a message that was sent from here.",
    "SENDER_HAM": "Its sender has often sent real mail, and never spam.",
    "ESTABLISHED_SENDER": "It is proven to come from a widely used domain.",
    "ESTABLISHED_LIST": "It is proven to come through a mailing list at a widely used domain.",
    **dict.fromkeys(("DMARC_PASS", "DKIM_ALIGNED"), "It is proven to come from the domain that it shows."),
    **dict.fromkeys(
        ("NETWORK_HAM", "DNSWL_TRUSTED", "MAILSPIKE_GOOD", "ZONE_GOOD"),
        "It came from a mail server with a good record.",
    ),
}
# The terms of the score that are not named signals.
_SPAM_TERMS = {
    "WORDS": N_("Its wording and layout are typical of spam."),
    "HEADERS": N_("Its sender, subject and other header lines are typical of spam."),
}
_REAL_TERMS = {
    "WORDS": "Its wording and layout are typical of real mail.",
    "HEADERS": "Its sender, subject and other header lines are typical of real mail.",
}

_ONLY_MARKED = "It is only marked, and not held, because {}."
_UNSURE = "The filter has seen little mail like it, so it is milder than it might have been."
# Why delivered mail got another action than its score or its rule earned. The first that applies is told.
QUALIFIERS = {
    "SPLIT_FAILED": "It got another recipient's milder outcome, because no copy could be made for you.",
    "QUARANTINE_FAILED": _ONLY_MARKED.format("the quarantine could not take it"),
    "CAPPED": "The rule asks for more, but this site lets rules go no further.",
    "NO_DNS": _ONLY_MARKED.format("its sender could not be checked at the time"),
    "NO_HISTORY": "The filter could not read its database at the time, so it held no mail.",
    "OWNER_UNKNOWN": _ONLY_MARKED.format("the filter could not yet tell whose address it was sent to"),
    "NO_MILTER": "That is milder than it earned, since this mail server cannot hold mail or split it.",
    "RAISED_TO_TAG": "Such mail is marked however harmless its words are.",
    "GUARD_CONVERTED": _ONLY_MARKED.format("the filter has not been trained since its upgrade"),
    "GUARD_UNTESTED": _ONLY_MARKED.format("the filter has been tested on too little real mail so far"),
    "GUARD_STALE": _ONLY_MARKED.format("the filter has learned nothing new for too long"),
    "GUARD_ESTABLISHED": _ONLY_MARKED.format("it is proven to come from a widely used domain"),
    "GUARD_IN_PART": _ONLY_MARKED.format("the filter has not yet been tested on mail like it"),
    "GUARD_INNOCENT_TEXT": "Its text reads like real mail, so the filter is milder than it might have been.",
    **dict.fromkeys(("GUARD_LITTLE_MAIL", "GUARD_UNFAMILIAR", "GUARD_NEW_KIND"), _UNSURE),
}


def by_explanation(
    recipients: Iterable[FoundRecipient], decision: Decision | None
) -> dict[str, list[FoundRecipient]]:
    """Return each distinct explanation, with the recipients for whom it holds."""
    groups: dict[str, list[FoundRecipient]] = {}
    for recipient in recipients:
        groups.setdefault(explain(recipient, decision), []).append(recipient)
    return groups


def explain(recipient: FoundRecipient, decision: Decision | None) -> str:
    """Return what happened to this recipient's copy, and why. The decision may have left the log."""
    reasons = recipient.reasons
    if recipient.is_unscored:
        cause = next((text for code, text in _FAULTS.items() if code in reasons), _OTHER_FAULT)
        return f"{_NOT_CARRIED_OUT['SPAMC'] if 'SPAMC' in reasons else _UNSCORED} {cause}"
    if recipient.verdict:
        opening = [text for code, text in _NOT_CARRIED_OUT.items() if code in reasons][-1:]
        opening.append(_VERDICTS[recipient.verdict])
    else:
        by_state = _HAPPENED[recipient.action]
        opening = [_(by_state.get(recipient.state, by_state[None]))]
    first, *others = _causes(recipient, decision)
    return " ".join([*opening, first, *_qualifiers(recipient), *others][:_MOST_SENTENCES])


def overruling_cause(recipient: FoundRecipient) -> str | None:
    """Return the sentence on a rule, list or label that decided whatever the score was, if one did."""
    reasons, action = recipient.reasons, recipient.verdict or recipient.action
    # A rule that only tags is not why a message is held.
    if (rules := rules_named(reasons)) and (action in ("accept", "tag") or "STAFF_ONLY" in reasons):
        return f"It matches your mail administrator's rule {' and the rule '.join(rules)}."
    if decisive := next((text for code, text in _DECISIVE.items() if code in reasons), None):
        return _(decisive)
    if sentences := next((each for code, each in _LISTED.items() if code in reasons), None):
        whose = "own" if "OWN_LIST" in reasons else "domain" if recipient.entry_domain else "site"
        sentence = sentences[whose if recipient.entry else "unrecorded"]
        return _(sentence, entry=recipient.entry, domain=recipient.entry_domain.removeprefix("@"))
    if "CORRECTED_SPAM" in reasons and action == "tag":
        return "You or your mail administrator had marked a message like it as spam."
    return None


def _causes(recipient: FoundRecipient, decision: Decision | None) -> Iterator[str]:
    """Yield at least one sentence, the weightiest first."""
    if cause := overruling_cause(recipient):
        yield cause
    elif (recipient.verdict or recipient.action) != "accept" or "SPLIT_FAILED" in recipient.reasons:
        yield from _signs_of_spam(recipient, decision)
    elif (recipient.log_odds or 0) > 0:
        yield "It shows signs of spam, but not enough for the filter to mark it for you."
    else:
        yield from _signs_of_real_mail(decision)


def _qualifiers(recipient: FoundRecipient) -> Iterator[str]:
    reasons, action = recipient.reasons, recipient.verdict or recipient.action
    if recipient.state == "recalled":
        yield "Your mail administrator later found it to be spam, and moved it to your Junk folder."
    if "ALLOW_IGNORED" in reasons and action != "accept":
        yield _("Its sender is allowed, but this message does not seem to be really from them.")
    if action in ("accept", "tag"):
        yield from (text for code, text in QUALIFIERS.items() if code in reasons)
    if "NO_MODEL" in reasons and action == "tag":
        yield "Until the filter has learned this site's mail, it holds nothing for its score alone."
    if "FILES_UNREAD" in reasons:
        yield "Not all of its files could be listed, so it is taken to hold those that the rule names."
    if "STAFF_ONLY" in reasons and recipient.is_waiting:
        yield "Only your mail administrator can see and deliver it."


def _signs_of_spam(recipient: FoundRecipient, decision: Decision | None) -> list[str]:
    weights = (decision and decision.signals) or dict.fromkeys(recipient.reasons, 1.0)
    found = [
        (code in _DANGERS, weights[code], text)
        for code, text in SPAM_SIGNS.items()
        if code in weights and (weights[code] > _WORTH_TELLING or code in _DANGERS)
    ]
    terms = _terms(decision)
    found += [
        (False, terms[name], text) for name, text in _SPAM_TERMS.items() if terms[name] > _WORTH_TELLING
    ]
    found.sort(key=lambda sign: sign[:2], reverse=True)
    if sentences := list(dict.fromkeys(_(text) for *_rank, text in found)):
        return sentences
    if (recipient.log_odds or 0) > 0:
        return [_("Taken as a whole, it looks like spam.")]
    return [_("The reason is no longer on record.")]


def _signs_of_real_mail(decision: Decision | None) -> list[str]:
    weights = {**(decision.signals if decision else {}), **_terms(decision)}
    found = [(weights.get(code, 0), text) for code, text in (REAL_SIGNS | _REAL_TERMS).items()]
    sentences = dict.fromkeys(text for weight, text in sorted(found) if weight < -_WORTH_TELLING)
    return list(sentences) or ["Taken as a whole, it does not look like spam."]


def _terms(decision: Decision | None) -> dict[str, float]:
    """Return what the words and the headers each added to the score."""
    terms = decision.terms if decision else {}
    return {
        "WORDS": terms.get("CONTENT", 0) + terms.get("COMMON_WORDS", 0),
        "HEADERS": terms.get("HEADERS", 0),
    }
