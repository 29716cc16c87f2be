"""The language of each page: the user's choice, or else the browser's. The staff's pages are in English."""

from contextlib import ExitStack

from flask import Flask, g, request

from spamd import translation
from spamd.web.access import config


def install(app: Flask) -> None:
    """Call this once the request's config is set, and before any page is made."""
    app.jinja_env.add_extension("jinja2.ext.i18n")
    app.jinja_env.policies["ext.i18n.trimmed"] = True
    app.jinja_env.install_gettext_callables(  # type: ignore[attr-defined]
        translation._, lambda *forms: translation.current().texts.ngettext(*forms), newstyle=True
    )
    app.jinja_env.globals["language"] = translation.current
    app.before_request(_follow_browser)
    app.teardown_request(lambda _error: g.pop("languages", ExitStack()).close())


def speak(*wishes: str) -> None:
    """Use the first of these languages that is offered, for the rest of the request."""
    g.setdefault("languages", ExitStack()).enter_context(translation.speaking(config(), *wishes))


def _follow_browser() -> None:
    if request.endpoint != "static" and not request.path.startswith("/admin/"):
        speak(*(tag for tag, quality in request.accept_languages if quality))
