"""Limits and memory settings, which keep the daemon small and the same size from day to day."""

import ctypes
import gc
import resource
from contextlib import suppress

from spamd.features import extract

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
SAMPLE = b"From: a@example.org\nContent-Type: text/html\n\n<a href='http://www.example.org/'>Hello</a>"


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


def shrink_thread_stacks() -> None:
    """Give new threads small stacks. Each busy connection has one, and the default is 8 MB."""
    libc = ctypes.CDLL(None)
    if set_default := getattr(libc, "pthread_setattr_default_np", None):
        attributes = (ctypes.c_long * 32)()  # Room for any platform's pthread_attr_t.
        libc.pthread_attr_init(attributes)
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(512 * 1024))
        set_default(attributes)


def prepare_for_sharing() -> None:
    """Build the tables that are built on first use, and keep the collector from writing to their pages."""
    extract(SAMPLE)
    gc.collect()
    gc.freeze()
