"""The blueprint of the staff's pages, and the guard that runs before each of them."""

from flask import Blueprint, abort, request

from spamd.web import access, jobs, signin, undo
from spamd.web.access import viewer

pages = Blueprint("staff", __name__, url_prefix="/admin")
pages.add_url_rule("/undo", view_func=undo.undo, methods=["POST"])
pages.add_url_rule("/working/<name>", view_func=jobs.working)
pages.add_url_rule("/sign-out", view_func=signin.sign_out, methods=["POST"])


@pages.before_request
def _admit() -> None:
    access.admit("staff")
    if not viewer().may_open(request.endpoint or "") or (request.method == "POST" and not _may_post()):
        abort(403)


def _may_post() -> bool:
    if request.endpoint == "staff.review" and request.form.get("do") in ("deliver", "deliver again"):
        return viewer().may_release
    return viewer().may_change or request.endpoint == "staff.sign_out"
