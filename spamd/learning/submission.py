"""How an account with no access to the state hands the daemon a label.

One connection carries a line of JSON and one message, and a line of JSON comes back. Nothing can be read out
this way. The daemon learns who is calling from the kernel, not from the request.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from spamd.config import Config
from spamd.errors import SpamdError, TemporaryError, UnavailableError
from spamd.learning.reports import LabelResult
from spamd.safeio import closed_after
from spamd.store.events import Label

STANDARD_SOCKET = Path("/run/spamd-milter/learn.sock")
LARGEST_SUBMISSION = 64 << 20
LONGEST_LINE = 4096
TIMEOUT_SECONDS = 8.0  # Dovecot ends a Sieve program after ten.


class Request(msgspec.Struct, frozen=True):
    label: Label
    size: Annotated[int, msgspec.Meta(gt=0)]
    user: Annotated[str, msgspec.Meta(max_length=320)] = ""
    source: Literal["learn", "imap"] = "learn"
    bulk: bool = False


class Receipt(msgspec.Struct, frozen=True):
    result: LabelResult | None = None
    error: str = ""
    exit_status: int = os.EX_OK


def socket_path(config: Config) -> Path:
    if config.training.socket:
        return config.training.socket
    return (
        STANDARD_SOCKET if config.state_dir == Config().state_dir else config.state_dir / STANDARD_SOCKET.name
    )


@contextmanager
def short_address(path: Path) -> Iterator[str]:
    """Yield an address for a socket that fits into 107 bytes, however deep its folder lies."""
    with closed_after(os.open(path.parent, os.O_PATH)) as folder:
        yield f"/proc/self/fd/{folder}/{path.name}"


def submit(config: Config, request: Request, raw: bytes) -> LabelResult:
    path = socket_path(config)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(TIMEOUT_SECONDS)
        try:
            with short_address(path) as address:
                connection.connect(address)
        except OSError as error:
            raise UnavailableError(
                f"this account may not write to {config.state_dir}, and the daemon does not take corrections "
                f"on {path} ({error.strerror or error}): start spamd-milter, or use sudo"
            ) from error
        try:
            reply = _exchange(connection, request, raw)
        except (OSError, msgspec.DecodeError) as error:
            raise TemporaryError(f"the daemon gave no answer on {path} ({error}); try again") from error
    if reply.result is None:
        refusal = SpamdError(reply.error)
        refusal.exit_status = reply.exit_status
        raise refusal
    return reply.result


def _exchange(connection: socket.socket, request: Request, raw: bytes) -> Receipt:
    # A request that is refused gets its answer before all of it has been sent.
    with suppress(BrokenPipeError, ConnectionResetError):
        connection.sendall(msgspec.json.encode(request) + b"\n" + raw)
    with connection.makefile("rb") as answers:
        return msgspec.json.decode(answers.readline(LONGEST_LINE), type=Receipt)
