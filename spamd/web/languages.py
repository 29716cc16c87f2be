"""The language of each page: the user's choice, or else the browser's. The staff's pages are in English."""

from contextlib import ExitStack

from flask import Flask, g, request
from markupsafe import escape

from spamd import translation
from spamd.web.access import config


def install(app: Flask) -> None:
    """Call this once the request's config is set, and before any page is made."""
    app.jinja_env.add_extension("jinja2.ext.i18n")
    app.jinja_env.policies["ext.i18n.trimmed"] = True
    # Jinja takes a translation for HTML, but a catalogue holds plain text.
    app.jinja_env.install_gettext_callables(  # type: ignore[attr-defined]
        lambda message: escape(translation.current().texts.gettext(message)),
        lambda *forms: escape(translation.current().texts.ngettext(*forms)),
        newstyle=True,
    )
    app.jinja_env.globals["language"] = translation.current
    app.before_request(_before_sign_in)
    app.teardown_request(lambda _error: g.pop("languages", ExitStack()).close())


def speak(choice: str = "") -> None:
    """Use this language for the rest of the request, or the browser's if it is not offered."""
    browsers = (tag for tag, quality in request.accept_languages if quality)
    g.setdefault("languages", ExitStack()).enter_context(translation.speaking(config(), choice, *browsers))


def offered() -> dict[str, str]:
    """Return each language's name for itself, by its code."""
    names = {
        code: translation.locale_of(code).display_name or code for code in translation.catalogues(config())
    }
    return {code: name[0].upper() + name[1:] for code, name in names.items()}


def _before_sign_in() -> None:
    if request.endpoint != "static" and not request.path.startswith("/admin/"):
        speak()
