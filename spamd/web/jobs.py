"""Does what a button asks for in a thread of its own, once, however long the mail server takes.

A web server gives up on a request after a minute, so slow work is followed on a page that reloads itself. A
form that comes twice, as after a double click, gets the answer of the first.
"""

import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from typing import NamedTuple

from flask import current_app, make_response, redirect, render_template, request, url_for
from werkzeug import Response

from spamd.quarantine import links
from spamd.translation import _
from spamd.web.access import viewer
from spamd.web.listing import back_to
from spamd.web.notices import Notice

WAIT_SECONDS = 10.0
_KEEP_SECONDS = 3600
_THREADS = 16


class _Job(NamedTuple):
    session: str
    started: float
    answer: Future[Response]


class Jobs:
    """The jobs of the last hour in this process, by name."""

    def __init__(self) -> None:
        self._jobs: dict[str, _Job] = {}
        self._lock = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "jobs")

    def start(self, name: str, work: Callable[[], Response]) -> Future[Response]:
        """Start the work in the context of this request, unless it has been started under this name."""
        with self._lock:
            now = time.monotonic()
            self._jobs = {
                each: job
                for each, job in self._jobs.items()
                if job.started > now - _KEEP_SECONDS or not job.answer.done()
            }
            if name not in self._jobs:
                answer = self._threads.submit(copy_context().run, work)
                self._jobs[name] = _Job(viewer().grant.session, now, answer)
            return self._jobs[name].answer

    def find(self, name: str) -> Future[Response] | None:
        job = self._jobs.get(name)
        return job.answer if job and job.session == viewer().grant.session else None


def _jobs() -> Jobs:
    jobs: Jobs = current_app.extensions["jobs"]
    return jobs


def run(work: Callable[[], Response]) -> Response:
    """Return the work's answer, or else lead to the page that waits for it."""
    # `once` differs each time that a page is made, so a button that is pressed on a later page works anew.
    form = (request.form.get("once") or secrets.token_hex(), request.url, list(request.form.lists()))
    name = links.signature(viewer().key, "job", repr(form))
    answer = _jobs().start(name, work)
    is_done = wait([answer], WAIT_SECONDS).done
    return answer.result() if is_done else redirect(url_for(".working", name=name), 303)


def working(name: str) -> Response:
    answer = _jobs().find(name)
    if answer is None:
        # Another host has it, or this one has been restarted.
        text = _(
            "This page cannot tell how that ended. No mail is lost: what was delivered is under “Delivered”, "
            "and the rest is still kept."
        )
        return back_to(".mail", [Notice("caveat", text)])
    if answer.done():
        return answer.result()
    return make_response(render_template("working.html"), 202)
