"""Limits and memory settings that the supervisor makes once and its children inherit."""

import ctypes
import gc
import resource
from contextlib import suppress

from spamd.features import extract

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_SAMPLE = b"From: a@example.org\nContent-Type: text/html\n\n<a href='http://www.example.org/'>Hello</a>"


def tune_process() -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # libmilter's threads come and go, and glibc would reserve 64 MB of address space for each.
        mallopt(_M_ARENA_MAX, 1)
        # Left alone, these rise with the first large block freed, and old models are never given back.
        mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 2 * 1024 * 1024)


def prepare_for_sharing() -> None:
    """Build the tables that are built on first use, and keep the collector from writing to their pages."""
    extract(_SAMPLE)
    gc.collect()
    gc.freeze()
