"""Runs a coroutine on uvloop in a separate process."""

import asyncio
import gc
import multiprocessing
import os
import resource
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

import uvloop

ChildMain = Callable[..., Coroutine[Any, Any, None]]


@contextmanager
def spawn_child(main: ChildMain, *arguments: object) -> Iterator[Connection]:
    """Run `main(pipe, *arguments)` in a child process, and yield the other end of the pipe.

    Kill the process on exit.
    """
    context = multiprocessing.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    process = context.Process(target=_run_child, args=(main, child_pipe, *arguments), daemon=True)
    process.start()
    child_pipe.close()  # Otherwise `recv` in this process would block after the child exits.
    try:
        yield parent_pipe
    finally:
        process.kill()
        process.join()
        parent_pipe.close()


async def wait_until_readable(pipe: Connection) -> None:
    """Wait until the parent has sent a message on `pipe` or has exited."""
    loop, readable_event = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(pipe.fileno(), readable_event.set)
    await readable_event.wait()
    loop.remove_reader(pipe.fileno())
    os.set_blocking(pipe.fileno(), True)  # uvloop made the pipe non-blocking, which would truncate a long reply.


def _run_child(main: ChildMain, *arguments: object) -> None:
    # Garbage collection would take much of a baseline's burst time, and would pause the sink. `serve` also avoids most
    # collections.
    gc.disable()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each connection uses a file descriptor.
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard_limit, 20_000), hard_limit))
    uvloop.run(main(*arguments))
