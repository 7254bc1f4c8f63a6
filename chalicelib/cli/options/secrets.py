"""Reads secrets from a prompt, stdin or the environment, because other users of the machine can read a command's
arguments.
"""

import os
from getpass import getpass

from chalicelib.cli.options.input_files import read_text
from chalicelib.cli.rendering.terminal import can_prompt


def prompt_secret(label: str) -> str:
    if not can_prompt():
        raise ValueError("there is no terminal to ask on; use --secret-stdin or --secret-env")
    return getpass(f"{label}: ")


def read_stdin_secret() -> str:
    return read_text("-").rstrip("\r\n")


def read_env_secret(name: str) -> str:
    if name not in os.environ:
        # The message omits `name`, because a common mistake is to pass the secret value instead of the variable's name.
        raise ValueError("no such environment variable is set; give its name, without a $")
    return os.environ[name]
