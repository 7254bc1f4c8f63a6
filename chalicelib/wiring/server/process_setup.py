"""Sets up a long-running process."""

import asyncio
import ctypes
import gc
import resource
import signal
import sys
from contextlib import suppress

_M_ARENA_MAX = -8


def install_stop_handlers() -> asyncio.Event:
    stop = asyncio.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    return stop


def tune_process() -> None:
    # Each active call uses a file descriptor, and the usual soft limit is 256 or 1,024.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft_limit, min(hard_limit, 20_000)), hard_limit))
    # By default glibc gives each thread its own arena and does not share freed memory between them, which costs 30 MB
    # in a burst.
    with suppress(AttributeError):  # Other C libraries have no `mallopt`.
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)
    # A thread that returns from SQLite waits this long for the GIL while the event loop is busy.
    sys.setswitchinterval(0.0005)
    # A burst creates many objects and few cycles. At the default thresholds, garbage collection would take a third of
    # its time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
