"""Prints notes, prompts and progress to stderr, so that stdout contains only the command's result."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.status import Status
lazy from rich.text import Text

from chalicelib.cli.errors import CommandError
from chalicelib.cli.rendering.text import escape_unprintable

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]


def print_note(message: str) -> None:
    print(escape_unprintable(message), file=sys.stderr)


def can_prompt() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def require_confirmation(question: str) -> None:
    if not can_prompt():
        raise CommandError("Nothing was changed; add --yes to go on.")
    if not typer.confirm(escape_unprintable(question), err=True):
        raise CommandError("Nothing was changed.")


@contextmanager
def show_progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows a message beside a spinner. The spinner is created lazily, on the first call."""

    @cache
    def get_spinner() -> Status:
        return exit_stack.enter_context(Console(stderr=True, markup=False, emoji=False).status(""))

    def update_progress(message: str) -> None:
        if sys.stderr.isatty():
            get_spinner().update(Text(escape_unprintable(message)))

    with ExitStack() as exit_stack:
        yield update_progress
