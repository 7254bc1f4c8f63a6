"""Finds an interpreter of the Python version that Lambda runs.

Only that version writes bytecode that Lambda can use.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from typing import NamedTuple

from infra.errors import DeploymentError

LAMBDA_PYTHON_VERSION = "3.15"

_PROBE_CODE = "import sys; print(sys.implementation.cache_tag, sys.executable)"


class PythonInterpreter(NamedTuple):
    version: str
    executable: str


def find_interpreter(version: str = LAMBDA_PYTHON_VERSION) -> PythonInterpreter:
    if configured_path := os.environ.get("LAMBDA_PYTHON"):
        if python := _probe_interpreter(configured_path, version):
            return python
        raise DeploymentError(
            f"LAMBDA_PYTHON: {configured_path!r} is not a CPython {version}; give the path of one, or unset it."
        )
    for candidate in _iter_candidates(version):
        if python := _probe_interpreter(candidate, version):
            return python
    raise DeploymentError(
        f"Packaging needs Python {version}, and none was found. Install one (`uv python install {version}`, "
        f"`pyenv install {version}` or `brew install python@{version}`), or set LAMBDA_PYTHON to its path."
    )


def _iter_candidates(version: str) -> Iterator[str]:
    yield sys.executable
    yield f"python{version}"
    yield _get_command_output("pyenv", "prefix", version) + f"/bin/python{version}"
    yield _get_command_output("uv", "python", "find", "--no-python-downloads", version)


def _probe_interpreter(executable: str, version: str) -> PythonInterpreter | None:
    """Return the interpreter if `executable` is CPython `version`, or else None.

    It must be run to find out, because a version manager's shim is on PATH even if its version is not installed.
    """
    cache_tag, _, path = _get_command_output(executable, "-I", "-c", _PROBE_CODE).partition(" ")
    return PythonInterpreter(version, path) if cache_tag == f"cpython-{version.replace('.', '')}" else None


def _get_command_output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except OSError, subprocess.CalledProcessError:
        return ""
