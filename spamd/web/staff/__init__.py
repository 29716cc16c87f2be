"""The pages of admins and of the helpdesk, one module a page. Importing a module adds its routes."""

from spamd.web.staff import (
    campaigns,
    find,
    labels,
    lists,
    log,
    logins,
    mail,
    message,
    models,
    overview,
    rules,
)
from spamd.web.staff.blueprint import pages

__all__ = [
    "campaigns",
    "find",
    "labels",
    "lists",
    "log",
    "logins",
    "mail",
    "message",
    "models",
    "overview",
    "pages",
    "rules",
]
