"""Mails a link to whoever asks for one, within limits.

The answer to a request never depends on the address, not even in how long it takes: another thread finds out
whether the address is ours, and mails it.
"""

import logging
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from io import BytesIO

from spamd import translation
from spamd.config import Config
from spamd.config.sockets import host_and_port
from spamd.errors import SpamdError, TemporaryError
from spamd.quarantine import digest, links
from spamd.quarantine.index import Index, Selection
from spamd.quarantine.own_mail import body_of, contact_for, own_mail
from spamd.quarantine.owners import address_of, address_owner, owner_at
from spamd.quarantine.reinject import send
from spamd.quarantine.states import MESSAGE_STATES
from spamd.recipients import Directory
from spamd.recipients.existence import catch_all_owners, is_local_recipient
from spamd.recipients.refresh import look_up_now
from spamd.store import web
from spamd.store.database import reading, writing
from spamd.text import printable
from spamd.translation import _

log = logging.getLogger("spamd.web")
MAILS_A_PERSON = 3
_ASKS_A_CLIENT, _ASKS_IN_ALL = 20, 1000
_HOUR = 3600
_RETRY_SECONDS = (5, 15, 40, 60, 120, 240, 420, 900, 900, 900)  # They add up to an hour.
_GREETING_SECONDS = 2


class HourlyLimit:
    """Counts events by name. It holds no more names than it has let through in the last hour."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._times: dict[str, deque[float]] = {}
        self._lock = threading.Lock()

    def reached_since(self, name: str = "") -> float | None:
        """Return the time of the first of the events that have used up the limit, or None if it has room."""
        with self._lock:
            times = self._times.get(name, deque())
            return times[0] if len(times) == self._most and 0 <= time.time() - times[0] < _HOUR else None

    def count(self, name: str = "") -> None:
        with self._lock:
            now = time.time()
            self._times = {each: times for each, times in self._times.items() if times[-1] > now - _HOUR}
            self._times.setdefault(name, deque(maxlen=self._most)).append(now)


class LinkMailer:
    def __init__(self) -> None:
        self._by_client, self._in_all = HourlyLimit(_ASKS_A_CLIENT), HourlyLimit(_ASKS_IN_ALL)
        self._by_readers = HourlyLimit(MAILS_A_PERSON)
        self._thread = ThreadPoolExecutor(1, "links")

    def ask(self, config: Config, address: str, client: str) -> bool:
        """Queue the request, or return False if this client, or all of them, have asked too often."""
        if self._by_client.reached_since(client) or self._in_all.reached_since():
            return False
        self._by_client.count(client)
        self._in_all.count()
        self._queue(partial(self._mail, config, address, translation.current().code))
        return True

    def close(self) -> None:
        """Wait for what is queued. What waits for another try is dropped."""
        self._thread.shutdown()

    def _queue(self, job: Callable[[], None], failures: int = 0) -> None:
        with suppress(RuntimeError):  # It has been closed.
            self._thread.submit(self._run, job, failures)

    def _run(self, job: Callable[[], None], failures: int) -> None:
        try:
            job()
        except (SpamdError, OSError) as error:
            will_retry = isinstance(error, TemporaryError) and failures < len(_RETRY_SECONDS)
            log.error("a link could not be mailed%s: %s", " yet" * will_retry, printable(str(error), 1000))
            if will_retry:
                timer = threading.Timer(_RETRY_SECONDS[failures], self._queue, (job, failures + 1))
                timer.daemon = True
                timer.start()
        except Exception:
            log.exception("a link could not be mailed")

    def _mail(self, config: Config, typed: str, language: str) -> None:
        if not (is_local_recipient(config, typed) or _was_held_as_local(config, typed)):
            return
        # An address that is looked up becomes one of its owner's, and a stranger may have made this one up.
        caught_by = catch_all_owners(config, typed)
        look_up_now(config, [] if caught_by else [typed])
        with closing(Directory(config)) as directory:
            owner = owner_at(directory, typed, caught_by)
            address, readers = address_of(directory, owner), caught_by or directory.owners(typed)
        # Links that have been revoked leave room for new ones.
        since = self._by_readers.reached_since(",".join(readers))
        with reading(config) as db:
            if since and not web.is_revoked(
                db, [links.EVERYONE, *links.names_of_users(owner, *readers)], since
            ):
                return
        with translation.speaking(config, digest.language_of(config, owner), language):
            _send_link(config, owner, address, contact_for(config, typed))
        self._by_readers.count(",".join(readers))


def _was_held_as_local(config: Config, address: str) -> bool:
    """Return whether the MTA took held mail for it as local. That helps if its tables are unreadable."""
    index = Index(config)
    for entry in list(index.entries(Selection(MESSAGE_STATES, address_owner(address)), "newest", limit=1)):
        return not index.message(entry.id).record.local.isdisjoint(entry.recipients)
    return False


def _send_link(config: Config, owner: str, address: str, contact: str) -> None:
    now = time.time()
    with writing(config) as db:
        link = links.make_link(config, db, "user", owner, now)
    before = [_("Here is the link to the mail that the spam filter holds for you.")]
    after = [links.advice(config), _("If you did not ask for it, there is nothing to do.")]
    mail = own_mail(address, contact, _("Your link to held mail"), body_of(before, link, [], after), now)
    if refusal := send(config, "", [address], BytesIO(mail)).refused.get(address):
        raise (SpamdError if refusal.permanent else TemporaryError)(f"the mail server said {refusal}")


def mail_server_answers(config: Config) -> bool:
    """Return whether the MTA may take mail now. One that is slow to greet may."""
    address = host_and_port(config.quarantine.smtp)
    try:
        with socket.create_connection(address, _GREETING_SECONDS) as connection, suppress(TimeoutError):
            return connection.recv(1) == b"2"
    except OSError:
        return False
    return True
