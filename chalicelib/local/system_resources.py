"""Measures the resources that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

_CGROUP_LIMIT_PATH = Path("/sys/fs/cgroup/memory.max")


def detect_memory_bytes() -> int:
    """Return the machine's memory, or the container's limit if that is lower."""
    physical_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with suppress(OSError, ValueError):
        return min(physical_bytes, int(_CGROUP_LIMIT_PATH.read_text()))
    return physical_bytes
