import os
import socket
from contextlib import ExitStack
from itertools import cycle

import pytest

from harness import samples
from spamd.cli import learn
from spamd.errors import SpamdError, UnavailableError
from spamd.learning import server, submission
from spamd.learning.reports import LabelResult
from spamd.learning.server import LearnServer
from spamd.learning.submission import Request, socket_path, submit
from spamd.store.database import reading
from spamd.store.events import all_events, list_batches
from tests.learning.learner import delivered, newsletter

MAIL = newsletter(1)


@pytest.fixture
def serving(learner):
    learner.site.configure(training={"mail_users": ["mail"]})
    listener = LearnServer(learner.config, learner.problems.append)
    listener.start()
    yield learner
    listener.stop()


def send(learner, raw=MAIL, label="spam", **fields):
    return submit(learner.config, Request(label, len(raw), **fields), raw)


def teachers(learner):
    with reading(learner.site.state_dir) as db:
        return [batch.user for batch in list_batches(db)]


@pytest.mark.parametrize(
    ("account", "options", "recorded"),
    [("nobody", [], "nobody"), ("mail", ["--user", "Alice@example.org"], "alice@example.org")],
)
def test_an_account_with_no_access_to_the_state_is_known_by_the_kernel(
    serving, as_root, account, options, recorded
):
    done = serving.site.ctl("learn", "spam", *options, "-", input=MAIL, user=account)
    assert done.stdout == "-: learned as spam\n"
    assert teachers(serving) == [recorded]


def test_an_ordinary_account_may_not_speak_for_another(serving, as_root):
    done = serving.site.ctl("learn", "spam", "--user", "alice", "-", input=MAIL, user="nobody", check=False)
    assert done.returncode == os.EX_NOPERM
    assert "nobody may not speak for alice" in done.stderr
    assert teachers(serving) == []


@pytest.mark.parametrize("user", ["", "alice"])
@pytest.mark.parametrize("source", ["learn", "imap"])
@pytest.mark.parametrize("count", [3, 12])
def test_both_doors_record_the_same(serving, monkeypatch, user, source, count):
    def recorded(first, by_socket):
        monkeypatch.setattr(learn, "may_write", lambda state_dir: not by_socket)
        verdicts = zip(range(first, first + count), cycle(("spam", "ham")))
        folder = serving.saved([delivered(newsletter(number), verdict) for number, verdict in verdicts])
        serving.ctl("learn", "spam", "--user", user, "--source", source, folder)
        with reading(serving.site.state_dir) as db:
            return sorted((each.authority, each.corrects, each.immediate) for each in all_events(db)[-count:])

    assert recorded(0, False) == recorded(100, True)


def test_tagged_mail_that_a_client_moves_to_junk_is_still_only_autolearn(serving):
    assert send(serving, delivered(MAIL, "spam"), user="alice", source="imap") is LabelResult.AUTOLEARNED
    assert serving.label(MAIL) is None


@pytest.mark.parametrize(
    "request_bytes",
    [
        b"GET / HTTP/1.0\n",
        b"\xff" * 5000,
        b'{"label": "spam", "size": 9}\nshort',
        b'{"label": "dump", "size": 1}\nx',
    ],
    ids=range(4),
)
def test_a_malformed_request_is_refused_and_the_next_is_served(serving, request_bytes):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(socket_path(serving.config)))
        connection.sendall(request_bytes)
        connection.shutdown(socket.SHUT_WR)
        assert b"the request was not taken" in connection.recv(4096)
    assert send(serving) is LabelResult.LEARNED


def test_idle_connections_hold_up_nobody(serving, monkeypatch):
    monkeypatch.setattr(submission, "TIMEOUT_SECONDS", 600)
    with ExitStack() as idle:
        for _ in range(20):
            idle.enter_context(socket.socket(socket.AF_UNIX)).connect(str(socket_path(serving.config)))
        assert send(serving) is LabelResult.LEARNED


def test_size_and_number_are_limited(serving, monkeypatch):
    monkeypatch.setattr(submission, "LARGEST_SUBMISSION", 1 << 20)
    monkeypatch.setattr(server, "LABELS_A_DAY", 2)
    with pytest.raises(SpamdError, match="larger than 1 MB"):
        send(serving, MAIL + bytes(2 << 20))
    for raw in samples.spam(2):
        send(serving, raw, user="alice")
    with pytest.raises(SpamdError, match="which is the limit"):
        send(serving, user="alice")
    assert send(serving, user="bob") is LabelResult.LEARNED


def test_without_the_daemon_the_caller_is_told_what_to_do(learner):
    with pytest.raises(UnavailableError, match="start spamd-milter, or use sudo"):
        send(learner)
