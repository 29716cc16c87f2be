"""The pages of admins and of the helpdesk, one module a page. Importing a module adds its routes."""

from spamd.web.staff import find, labels, lists, log, mail, message, models, overview  # noqa: F401
from spamd.web.staff.blueprint import pages

__all__ = ["pages"]
