"""The exception of packaging and deployment, and a subprocess runner that raises it."""

import subprocess
from collections.abc import Mapping
from pathlib import Path


class DeploymentError(Exception):
    """Packaging or deployment failed. The message states the cause and the remedy."""


def run_command(
    action: str, *command: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> None:
    """Run `command` with its output captured.

    If it fails, raise `DeploymentError` with `action` and the last 20 lines of output.
    """
    result = subprocess.run(command, cwd=cwd, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise DeploymentError(f"Could not {action}:\n" + "\n".join(result.stdout.splitlines()[-20:]))
