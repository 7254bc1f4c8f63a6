"""The working directory and OS user of a local task."""

import os
import pwd
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from chalicelib.domain.resources.environments import EnvironmentSpec
from chalicelib.ports.support.task_commands import DEFAULT_SHELL, DEFAULT_VARIABLES, DISABLED_SHELLS, Program
from chalicelib.ports.tasks import TaskLaunchError


def resolve_script_user(environment: EnvironmentSpec | None) -> pwd.struct_passwd | None:
    """Return the account that a script in `environment` switches to, or None if it runs as Slotwise's own."""
    if environment and environment.os_user:
        return get_os_user(environment.os_user)
    if environment and environment.image:
        raise TaskLaunchError(
            f"image: {environment.image!r} cannot be used on one machine, and the script would run on the host as "
            f"Slotwise's own account; remove it from the environment {environment.name!r}, or set its osUser"
        )
    return None


def get_os_user(name: str) -> pwd.struct_passwd:
    try:
        user = pwd.getpwnam(name)
    except KeyError, ValueError:
        raise TaskLaunchError(
            f"osUser: {name!r} is not an account on this machine; create it, or name another"
        ) from None
    if user.pw_uid in (0, os.getuid(), os.geteuid()):
        raise TaskLaunchError(f"osUser: {name!r} could read Slotwise's data; name an account made for scripts")
    if os.geteuid() != 0:
        raise TaskLaunchError(
            f"osUser: only root can switch to {name!r}; run `slotwise serve` as root, or remove osUser"
        )
    return user


def create_directory(*, forbidden_directory: Path) -> Path:
    parent = Path(tempfile.gettempdir()).resolve()
    return Path(
        tempfile.mkdtemp(prefix="slotwise-", dir="/tmp" if parent.is_relative_to(forbidden_directory) else parent)
    )


def prepare_process(
    directory: Path, program: Program, variables: dict[str, str], user: pwd.struct_passwd | None
) -> dict[str, Any]:
    """Write the files of `program` to `directory`, give them to `user`, and return the arguments for `Popen`."""
    command = list(program.command)
    (directory / "tmp").mkdir()
    if program.filename:
        (directory / program.filename).write_bytes(program.content.encode())
        command.append(str(directory / program.filename))
    # Slotwise's own Python comes last, as a fallback for a machine that has no other.
    search_path = os.pathsep.join([os.environ.get("PATH") or os.defpath, str(Path(sys.executable).parent)])
    base_variables = {"PATH": search_path} | _get_account_variables(user)
    if not program.use_account_home:
        base_variables |= {"HOME": str(directory), "TMPDIR": str(directory / "tmp")}
    # `Popen` changes directory before it drops privileges, so a `HOME` in `variables` must not choose the directory.
    working_directory = base_variables["HOME"] if Path(base_variables["HOME"]).is_dir() else "/"
    options = {"args": command, "cwd": working_directory, "env": base_variables | DEFAULT_VARIABLES | variables}
    if user is None:
        return options
    # Change the directory's owner last, because `user` can then replace its entries.
    for path in (*directory.iterdir(), directory):
        os.chown(path, user.pw_uid, user.pw_gid)
    groups = os.getgrouplist(user.pw_name, user.pw_gid)
    return options | {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": groups}


def _get_account_variables(user: pwd.struct_passwd | None) -> dict[str, str]:
    """Return the login variables of `user`, or of this process's account if `user` is None."""
    try:
        user = user or pwd.getpwuid(os.geteuid())
        name, home_directory, shell = user.pw_name, user.pw_dir, user.pw_shell
    except KeyError:  # A container may run under a user id that has no passwd entry.
        name, home_directory, shell = str(os.geteuid()), os.environ.get("HOME", "/"), ""
    if not shell or Path(shell).name in DISABLED_SHELLS:
        shell = DEFAULT_SHELL
    return {"LOGNAME": name, "USER": name, "SHELL": shell, "HOME": home_directory}


def remove_directory(directory: Path) -> None:
    if os.geteuid() != 0:  # Root needs no permissions, and must not follow another user's symlinks.
        _make_writable(directory)
    shutil.rmtree(directory, ignore_errors=True)


def _make_writable(directory: Path) -> None:
    with suppress(OSError):
        if directory.is_dir() and not directory.is_symlink():
            directory.chmod(0o700)
            for child in directory.iterdir():
                _make_writable(child)
