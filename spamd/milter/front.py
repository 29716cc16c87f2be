"""The process that talks to the MTA. libmilter has its own threads; ours takes orders and keeps watch."""

import threading
import time
from collections.abc import Callable

import milter

from spamd.config import Config
from spamd.milter.children import Link, Retire, Settings
from spamd.milter.conversation import Conversation
from spamd.milter.filtering import Filter
from spamd.milter.footprint import shrink_thread_stacks
from spamd.milter.listener import Listener
from spamd.milter.transaction import Transaction

_PROBE_SECONDS = 1
_LAST_REPLY_SECONDS = 0.1


def run_front(
    conversation: Conversation,
    listener: Listener,
    make_filter: Callable[[Config], Filter],
    link: Link,
) -> None:
    shrink_thread_stacks()
    libmilter = threading.Thread(target=milter.main, daemon=True)
    libmilter.start()
    link.confirm()
    while libmilter.is_alive():
        if listener.answers(_PROBE_SECONDS) and not conversation.is_stuck():
            link.beat()
        match link.next_order(_PROBE_SECONDS):
            case Settings(config=config):
                conversation.filter = make_filter(config)
                link.confirm()
            case Retire():
                return _drain(conversation, listener, link)
    raise RuntimeError("libmilter has stopped")


def _drain(conversation: Conversation, listener: Listener, link: Link) -> None:
    """New mail is still filtered while we wait for what was under way, and then has a short wait too."""
    settings = conversation.filter.config.milter
    _wait_for(set(conversation.in_flight), conversation, settings.drain_seconds, link)
    listener.close()
    conversation.closing = True
    time.sleep(_LAST_REPLY_SECONDS)
    _wait_for(set(conversation.in_flight), conversation, settings.deadline_seconds, link)
    # libmilter sends a verdict after our callback has returned.
    time.sleep(_LAST_REPLY_SECONDS)


def _wait_for(messages: set[Transaction], conversation: Conversation, seconds: float, link: Link) -> None:
    deadline = time.monotonic() + seconds
    while not messages.isdisjoint(conversation.in_flight) and time.monotonic() < deadline:
        link.beat()
        time.sleep(0.02)
