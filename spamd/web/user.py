"""A user's pages. Whose mail and lists they show comes from the session alone, never from the request."""

from contextlib import closing

from babel.numbers import format_percent
from flask import Blueprint, abort, render_template, request
from msgspec.structs import replace
from werkzeug import Response

from spamd.admin.explanation import by_explanation
from spamd.admin.helpdesk import recipients_of
from spamd.config.policy import ProfileName
from spamd.metrics.decision_log import find_decision
from spamd.policy import preferences
from spamd.policy.actions import Action, mildest
from spamd.quarantine import digest
from spamd.quarantine.display import preview_of
from spamd.quarantine.hazards import hazards
from spamd.quarantine.index import Selection
from spamd.recipients import Directory
from spamd.translation import ENGLISH, N_, _, current, first_offered
from spamd.web import access, actions, jobs, languages, listing, senders, signin, undo
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import index
from spamd.web.message import sender_of
from spamd.web.notices import Notice, named

pages = Blueprint("user", __name__)
pages.add_url_rule("/undo", view_func=undo.undo, methods=["POST"])
pages.add_url_rule("/working/<name>", view_func=jobs.working)
pages.add_url_rule("/sign-out", view_func=signin.sign_out, methods=["POST"])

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


@pages.before_request
def _admit() -> None:
    access.admit("user")
    if viewer().account:
        languages.speak(digest.language_of(config(), _user()))


def _account() -> str:
    return viewer().account or abort(403)


def _user() -> str:
    with closing(Directory(config())) as directory:
        return directory.user(_account())


@pages.get("/")
def mail() -> str:
    page, count = listing.mail_page(Selection([listing.box()], viewer().owner, search=listing.argument("q")))
    return render_template("mail.html", page=page, count=count)


@pages.post("/")
def review() -> Response:
    return actions.act(viewer().owner)


@pages.get("/mail/<message_id>")
def message(message_id: str) -> str:
    entry = listing.entry_of(message_id, viewer().owner)
    Journal().note("viewed", entry.id)
    held, logged = index().message(entry.id), find_decision(config(), entry.id)
    return render_template(
        "message.html",
        entry=entry,
        deleted_on=index().deletion_times([entry]).get(entry.id),
        sender=sender_of(config(), held),
        explanations=by_explanation(recipients_of(entry, logged), logged.decision if logged else None),
        hazards=hazards(config(), held),
        preview=preview_of(held),
    )


@pages.get("/lists")
def lists() -> str:
    return render_template("lists.html", page=senders.list_page(_account()))


@pages.post("/lists")
def change_list() -> Response:
    return senders.change_list(_account())


@pages.get("/settings")
def settings() -> str:
    permitted = _permitted_profiles()
    with closing(Directory(config())) as directory:
        addresses = directory.addresses(_user()) if viewer().owner == _user() else ()
    return render_template(
        "settings.html",
        profile=preferences.profile_of(config(), _account()),
        profiles={
            name: (_(title), f"{_(advice)} {_in_plain_words(name)}")
            for name, (title, advice) in _PROFILES.items()
            if name in permitted
        },
        may_choose=len(permitted) > 1,
        frequency=digest.frequency_of(config(), _user()),
        frequencies={name: list(map(_, words)) for name, words in _FREQUENCIES.items()},
        chosen_language=digest.language_of(config(), _user()),
        languages=languages.offered(),
        sites_language=first_offered(config(), config().web.language, ENGLISH),
        addresses=named(addresses or [viewer().name], _MOST_ADDRESSES),
    )


def _permitted_profiles() -> set[ProfileName]:
    """With the one that the admin gave, to which a user can always go back."""
    return {*config().policy.user_profiles, _given_profile()}


def _given_profile() -> ProfileName:
    without_choices = replace(config(), policy=replace(config().policy, user_profiles=()))
    return preferences.profile_of(without_choices, _account())


def _in_plain_words(profile: ProfileName) -> str:
    """Say when a profile acts, by the site's own thresholds."""
    harshest, costs = Action(config().policy.harshest_action), dict[Action, float]()
    for action, cost in config().profiles.named(profile).in_use().items():
        costs.setdefault(mildest(Action(action), harshest), cost)
    return " ".join(_(_STEPS[action], percent=_percent(cost / (1 + cost))) for action, cost in costs.items())


def _percent(share: float) -> str:
    return format_percent(round(share, 6), locale=current().locale, decimal_quantization=False)


@pages.post("/settings")
def change_settings() -> Response:
    account, journal = _account(), Journal()
    profile, frequency = request.form.get("profile"), request.form.get("frequency")
    is_new_profile = profile not in (None, preferences.profile_of(config(), account))
    language = request.form.get("language")
    if frequency not in (None, *_FREQUENCIES) or language not in (None, "", *languages.offered()):
        abort(400)
    if profile and is_new_profile:
        if profile not in _permitted_profiles():
            abort(403)
        with journal.doing(journal.entry("chose profile", "", account, profile)):
            preferences.choose_profile(config(), account, None if profile == _given_profile() else profile)
    if frequency and frequency != digest.frequency_of(config(), _user()):
        with journal.doing(journal.entry("chose digest", "", account, frequency)):
            digest.set_frequency(config(), _user(), frequency)
    if language not in (None, digest.language_of(config(), _user())):
        with journal.doing(journal.entry("chose language", "", account, language or "automatic")):
            digest.set_language(config(), _user(), language or "")
        languages.speak(language or "")
    return listing.back_to(".settings", [Notice("done", _("Your settings are saved."))])
