import time
from urllib.parse import urlsplit

import pytest
from flask import Flask
from jinja2 import FileSystemBytecodeCache
from selectolax.lexbor import LexborHTMLParser

from spamd.config import load_config
from spamd.quarantine import links
from spamd.store.database import writing
from spamd.web import jobs
from spamd.web.app import create_app
from tests.quarantine.conftest import (  # noqa: F401
    aliases,
    config,
    each_back_end,
    hold,
    learned,
    listed,
    lose_last_reply,
    mta,
)


class Page:
    def __init__(self, response):
        self.response, self.status, self.html = response, response.status_code, response.text
        self.tree = LexborHTMLParser(self.html)

    @property
    def text(self):
        return " ".join(self.tree.css_first("main").text(separator=" ").split())

    def values(self, name):
        return [node.attributes["value"] for node in self.tree.css(f"[name={name}]")]

    def all(self, selector):
        return [" ".join(node.text().split()) for node in self.tree.css(selector)]


class Visitor:
    """Keeps cookies, follows redirects, and sends forms with the token of its first page."""

    def __init__(self, app, link="/"):
        self.client = app.test_client()
        parts = urlsplit(link)
        self.first = self.get(f"{parts.path}?{parts.query}")
        self.token = next(iter(self.first.values("token")), "")

    def get(self, path, **query):
        return Page(self.client.get(path, query_string=query or None, follow_redirects=True))

    def post(self, path, headers=None, **form):
        form = {"token": self.token, **form}
        return Page(self.client.post(path, data=form, headers=headers, follow_redirects=True))

    def undo(self, page, path="/undo"):
        return self.post(path, batch=page.values("batch")[0])


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    return FileSystemBytecodeCache(str(tmp_path_factory.mktemp("templates")))


@pytest.fixture
def app(site, config, compiled_templates, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Flask, "jinja_options", {"bytecode_cache": compiled_templates})
    monkeypatch.setattr(jobs, "WAIT_SECONDS", 600)
    loaded = {}

    def current():
        text = site.config_path.read_text()
        return loaded.get(text) or loaded.setdefault(text, load_config(site.config_path))

    app = create_app(current)
    yield app
    app.extensions["link_mailer"].close()


@pytest.fixture
def link(site):
    def link(name, role="user", age=0, domain=""):
        settings = load_config(site.config_path)
        with writing(settings) as db:
            return links.make_link(settings, db, role, name, time.time() - age, domain)

    return link


@pytest.fixture
def visit(app):
    return lambda link="/": Visitor(app, link)


@pytest.fixture
def alice(visit, link):
    return visit(link("alice@example.org"))


@pytest.fixture
def admin(visit, link):
    return visit(link("root", "admin"))


@pytest.fixture
def helpdesk(visit, link):
    return visit(link("desk", "helpdesk"))
