"""The page on which a user chooses a profile, a language, and how often the digest comes."""

from contextlib import closing

from babel.numbers import format_percent
from flask import abort, render_template, request
from msgspec.structs import replace
from werkzeug import Response

from spamd.config.policy import ProfileName
from spamd.policy import preferences
from spamd.policy.actions import Action, mildest
from spamd.quarantine import digest
from spamd.recipients import Directory
from spamd.translation import ENGLISH, N_, _, current, first_offered
from spamd.web import languages, listing
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.notices import Notice, named

_MOST_ADDRESSES = 12
_PROFILES: dict[ProfileName, tuple[str, str]] = {
    "cautious": (N_("Cautious"), N_("More spam gets through, and real mail is least at risk.")),
    "average": (N_("Balanced"), N_("Right for most people.")),
    "aggressive": (N_("Strict"), N_("Less spam gets through, and real mail is caught more often.")),
}
_STEPS = {
    Action.TAG: N_("If the filter is %(percent)s sure, it marks mail as spam."),
    Action.QUARANTINE: N_("If it is %(percent)s sure, it holds the mail here."),
    Action.REJECT: N_("If it is %(percent)s sure, it refuses the mail."),
}
_FREQUENCIES = {
    "daily": (N_("Every day"), N_("Only on days when something new was held.")),
    "weekly": (N_("Every week"), N_("One list for the whole week.")),
    "never": (N_("Never"), N_("Mail is still held, and may be deleted unseen unless you look here.")),
}


def show(account: str) -> str:
    permitted = _permitted_profiles(account)
    with closing(Directory(config())) as directory:
        user = directory.user(account)
        addresses = directory.addresses(user) if viewer().owner == user else ()
        has_shared = any(map(directory.is_shared, addresses))
    return render_template(
        "settings.html",
        profile=preferences.profile_of(config(), account),
        profiles={
            name: (_(title), f"{_(advice)} {_in_plain_words(name)}")
            for name, (title, advice) in _PROFILES.items()
            if name in permitted
        },
        may_choose=len(permitted) > 1,
        frequency=digest.frequency_of(config(), user),
        frequencies={name: list(map(_, words)) for name, words in _FREQUENCIES.items()},
        chosen_language=viewer().language,
        languages=languages.offered(),
        sites_language=first_offered(config(), config().web.language, ENGLISH),
        addresses=named(addresses or [viewer().name], _MOST_ADDRESSES),
        has_shared=has_shared,
    )


def _permitted_profiles(account: str) -> set[ProfileName]:
    """Return those that users may choose, and the one that the admin gave, to which they can go back."""
    return {*config().policy.user_profiles, _given_profile(account)}


def _given_profile(account: str) -> ProfileName:
    without_choices = replace(config(), policy=replace(config().policy, user_profiles=()))
    return preferences.profile_of(without_choices, account)


def _in_plain_words(profile: ProfileName) -> str:
    """Say when a profile acts, by the site's own thresholds."""
    harshest, costs = Action(config().policy.harshest_action), dict[Action, float]()
    for action, cost in config().profiles.named(profile).in_use().items():
        costs.setdefault(mildest(Action(action), harshest), cost)
    return " ".join(_(_STEPS[action], percent=_percent(cost / (1 + cost))) for action, cost in costs.items())


def _percent(share: float) -> str:
    return format_percent(round(share, 6), locale=current().locale, decimal_quantization=False)


def change(account: str) -> Response:
    with closing(Directory(config())) as directory:
        user, journal = directory.user(account), Journal()
    profile, frequency = request.form.get("profile"), request.form.get("frequency")
    is_new_profile = profile not in (None, preferences.profile_of(config(), account))
    language = request.form.get("language")
    if frequency not in (None, *_FREQUENCIES) or language not in (None, "", *languages.offered()):
        abort(400)
    if profile and is_new_profile:
        if profile not in _permitted_profiles(account):
            abort(403)
        with journal.doing(journal.entry("chose profile", "", account, profile)):
            chosen = None if profile == _given_profile(account) else profile
            preferences.choose_profile(config(), account, chosen)
    if frequency and frequency != digest.frequency_of(config(), user):
        with journal.doing(journal.entry("chose digest", "", account, frequency)):
            digest.set_frequency(config(), user, frequency)
    if language not in (None, viewer().language):
        with journal.doing(journal.entry("chose language", "", account, language or "automatic")):
            digest.set_language(config(), user, language or "")
        languages.speak(language or "")
    return listing.back_to(".settings", [Notice("done", _("Your settings are saved."))])
