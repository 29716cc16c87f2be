"""The daemon's end of the submit-only socket. Any local account may connect, and speaks only for itself."""

import os
import pwd
import socket
import struct
import threading
import time
from collections import Counter
from contextlib import suppress

import msgspec

from spamd.config import Config
from spamd.config.fields import DAY
from spamd.errors import DataError, NotPermittedError, SpamdError, TemporaryError
from spamd.learning import submission
from spamd.learning.events import record_all
from spamd.learning.reports import LabelReport, LabelResult
from spamd.learning.submission import Receipt, Request, short_address, socket_path
from spamd.mail.mailboxes import StoredMessage
from spamd.mail.mailboxes.folders import Warn
from spamd.safeio import make_folder
from spamd.store.database import writing
from spamd.store.events import count_events_between
from spamd.text import printable
from spamd.users import SITE, user_name

# So that no account can push everyone else's labels out of the window.
LABELS_A_DAY = 1000
# Each connection has a thread, so one that is idle holds up nobody; this bounds what one account can take.
_CONNECTIONS_AN_ACCOUNT = 64
_PAUSE_SECONDS = 0.2
_CREDENTIALS = struct.Struct("iII")


class LearnServer:
    def __init__(self, config: Config, report: Warn) -> None:
        self.config = config
        self._report = report
        self._path = socket_path(config)
        self._listener: socket.socket | None = None
        self._connections = Counter[int]()
        self._counting = threading.Lock()
        self._reading_mail = threading.Semaphore(2)

    def start(self) -> None:
        make_folder(self._path.parent, 0o711)
        if self._path.is_socket():
            self._path.unlink()
        with short_address(self._path) as address:
            self._listener = socket.create_server(address, family=socket.AF_UNIX)
        self._path.chmod(0o666)
        threading.Thread(target=self._accept, args=(self._listener,), name="learn", daemon=True).start()

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            self._path.unlink(missing_ok=True)
            listener.shutdown(socket.SHUT_RDWR)
            listener.close()

    def _accept(self, listener: socket.socket) -> None:
        while self._listener is listener:
            try:
                connection = listener.accept()[0]
                threading.Thread(target=self._serve, args=(connection,), name="learn", daemon=True).start()
            except (OSError, RuntimeError):
                # We were stopped, or are out of descriptors or threads for now.
                time.sleep(_PAUSE_SECONDS)

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError):
            caller = caller_of(connection)
            with self._counting:
                self._connections[caller] += 1
                is_crowded = self._connections[caller] > _CONNECTIONS_AN_ACCOUNT
            try:
                busy = Receipt(error="this account has too many connections open", exit_status=os.EX_TEMPFAIL)
                answer = busy if is_crowded else self._answer(connection, caller)
                connection.sendall(msgspec.json.encode(answer) + b"\n")
            finally:
                with self._counting:
                    self._connections[caller] -= 1

    def _answer(self, connection: socket.socket, caller: int) -> Receipt:
        try:
            request, raw = _receive(connection)
            return Receipt(self._record(request, raw, permitted_user(self.config, caller, request.user)))
        except _BadRequestError as error:
            return Receipt(error=str(error), exit_status=error.exit_status)
        except Exception as error:
            self._report(f"a correction was not learned: {printable(str(error), 500)}")
            status = error.exit_status if isinstance(error, SpamdError) else os.EX_SOFTWARE
            return Receipt(error=printable(str(error), 500), exit_status=status)

    def _record(self, request: Request, raw: bytes, user: str) -> LabelResult:
        config, now = self.config, time.time()
        report = LabelReport(request.label, user, request.source, now, "bulk" if request.bulk else "said")
        with self._reading_mail, writing(config, submission.TIMEOUT_SECONDS / 2) as db:
            if user != SITE and count_events_between(db, user, now - DAY, now) >= LABELS_A_DAY:
                raise TemporaryError(
                    f"{user} has sent {LABELS_A_DAY} labels within a day, which is the limit"
                )
            ((_, _, result),) = record_all(db, config, [(StoredMessage("", raw, now, now), report)], now)
        return result


class _BadRequestError(DataError):
    pass


def permitted_user(config: Config, uid: int, claimed: str) -> str:
    """Return the user whom a label is recorded under. Raise if this account may not speak for them."""
    claimed = user_name(claimed)
    if uid in (0, os.geteuid()):
        return claimed
    login = _login(uid)
    if not {login, str(uid)}.isdisjoint(config.training.mail_users):
        return claimed or user_name(login)
    if claimed.partition("@")[0] != user_name(login) and claimed != SITE:
        raise NotPermittedError(
            f"{login} may not speak for {claimed}; if it is the mail server's account, "
            "add it to training.mail_users"
        )
    return user_name(login)


def caller_of(connection: socket.socket) -> int:
    """Return the uid at the other end of a unix socket, as the kernel knows it."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    uid: int = _CREDENTIALS.unpack(credentials)[1]
    return uid


def _login(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _receive(connection: socket.socket) -> tuple[Request, bytes]:
    deadline = time.monotonic() + submission.TIMEOUT_SECONDS
    received = bytearray()

    def read_more() -> None:
        connection.settimeout(max(deadline - time.monotonic(), 0.001))
        if time.monotonic() > deadline or not (more := connection.recv(1 << 16)):
            raise ConnectionError("it ended early")
        received.extend(more)

    try:
        while b"\n" not in received and len(received) < submission.LONGEST_LINE:
            read_more()
        line = received.partition(b"\n")[0]
        request, start = msgspec.json.decode(line, type=Request), len(line) + 1
        if request.size > submission.LARGEST_SUBMISSION:
            raise ValueError(f"its message is larger than {submission.LARGEST_SUBMISSION >> 20} MB")
        while len(received) < start + request.size:
            read_more()
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise _BadRequestError(f"the request was not taken: {printable(str(error))}") from error
    return request, bytes(received[start : start + request.size])
