"""A user's pages. Whose mail and lists they show comes from the session alone, never from the request."""

from contextlib import closing

from flask import Blueprint, abort, render_template, request
from msgspec.structs import replace
from werkzeug import Response

from spamd.config.policy import ProfileName
from spamd.metrics.decision_log import find_decision
from spamd.policy import preferences
from spamd.policy.actions import Action, mildest
from spamd.quarantine import digest
from spamd.quarantine.display import preview_of
from spamd.quarantine.index import Selection
from spamd.quarantine.preview import hazards
from spamd.recipients import Directory
from spamd.web import access, actions, listing, senders, signin, undo
from spamd.web.access import config, viewer
from spamd.web.journal import Journal
from spamd.web.listing import index
from spamd.web.message import sender_of, why_held
from spamd.web.notices import Notice

pages = Blueprint("user", __name__)
pages.before_request(lambda: access.admit("user"))
pages.add_url_rule("/undo", view_func=undo.undo, methods=["POST"])
pages.add_url_rule("/sign-out", view_func=signin.sign_out, methods=["POST"])

_PROFILES: dict[ProfileName, tuple[str, str]] = {
    "cautious": ("Cautious", "More spam gets through, and real mail is least at risk."),
    "average": ("Balanced", "Right for most people."),
    "aggressive": ("Strict", "Less spam gets through, and real mail is caught more often."),
}
# By the least λ.
_CERTAINTIES = (
    (500, "Almost certain spam"),
    (50, "Very likely spam"),
    (4, "Likely spam"),
    (0, "Possible spam"),
)
_DONE = {"tag": "is delivered with a spam mark", "quarantine": "is held here", "reject": "is refused"}
_FREQUENCIES = {
    "daily": ("Every day", "Only on days when something new was held."),
    "weekly": ("Every week", "One list for the whole week."),
    "never": ("Never", "Mail is still held, and may be deleted unseen unless you look here."),
}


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
    entry = listing.entry_or_404(message_id)
    Journal().note("viewed", entry.id)
    held = index().message(entry.id)
    return render_template(
        "message.html",
        entry=entry,
        deleted_on=index().deletion_times([entry]).get(entry.id),
        sender=sender_of(config(), held),
        why=why_held(entry, find_decision(config(), entry.id)),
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
    current = preferences.profile_of(config(), _account())
    permitted = _permitted_profiles()
    with closing(Directory(config())) as directory:
        addresses = directory.addresses(_user()) if viewer().owner == _user() else ()
    return render_template(
        "settings.html",
        profile=current,
        profiles={
            name: (title, f"{advice} {_in_plain_words(name)}")
            for name, (title, advice) in _PROFILES.items()
            if name in permitted
        },
        may_choose=len(permitted) > 1,
        frequency=digest.frequency_of(config(), _user()),
        frequencies=_FREQUENCIES if config().quarantine.digest else {},
        addresses=addresses or [viewer().name],
    )


def _permitted_profiles() -> set[ProfileName]:
    """With the one that the admin gave, to which a user can always go back."""
    return {*config().policy.user_profiles, _given_profile()}


def _given_profile() -> ProfileName:
    without_choices = replace(config(), policy=replace(config().policy, user_profiles=()))
    return preferences.profile_of(without_choices, _account())


def _in_plain_words(profile: ProfileName) -> str:
    """From the site's own thresholds, which may not be the usual ones."""
    harshest = Action(config().policy.harshest_action)
    steps = {
        next(words for least, words in _CERTAINTIES if cost >= least): _DONE[
            mildest(Action(action), harshest)
        ]
        for action, cost in config().profiles.named(profile).in_use().items()
    }
    first_of_each = {done: words for words, done in reversed(steps.items())}
    return " ".join(f"{words} {done}." for done, words in reversed(first_of_each.items()))


@pages.post("/settings")
def change_settings() -> Response:
    account, journal = _account(), Journal()
    profile, frequency = request.form.get("profile"), request.form.get("frequency")
    is_new_profile = profile not in (None, preferences.profile_of(config(), account))
    if frequency not in (None, *_FREQUENCIES):
        abort(400)
    if profile and is_new_profile:
        if profile not in _permitted_profiles():
            abort(403)
        with journal.doing(journal.entry("chose profile", "", account, profile)):
            preferences.choose_profile(config(), account, None if profile == _given_profile() else profile)
    if frequency and frequency != digest.frequency_of(config(), _user()):
        with journal.doing(journal.entry("chose digest", "", account, frequency)):
            digest.set_frequency(config(), _user(), frequency)
    return listing.back_to(".settings", [Notice("done", "Your settings are saved.")])
