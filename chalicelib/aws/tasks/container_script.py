"""The `sh` code that runs a task's command inside its container, as the supervisor does on one machine.

It relies on shell builtins, `/proc` and `sleep`. Its variables begin with `SLOTWISE_`, so they cannot overwrite
those of the image or the task.
"""

import shlex

from chalicelib.ports.support.task_commands import (
    BACKGROUND_GRACE_SECONDS,
    BACKGROUND_NOTICE,
    DEFAULT_SHELL,
    DISABLED_SHELLS,
    Program,
)

_EXPORT_ACCOUNT = f"""
print_account() (
  while read -r key uid _ && [ "$key" != Uid: ]; do :; done </proc/self/status
  while IFS=: read -r name _ id _ _ _ shell; do
    [ "$id" != "$uid" ] || {{ echo "$name:$shell"; exit; }}
  done </etc/passwd
  echo "$uid:"
)
SLOTWISE_ACCOUNT=$(print_account 2>/dev/null)
SLOTWISE_SHELL=${{SLOTWISE_ACCOUNT#*:}}
case ${{SLOTWISE_SHELL##*/}} in ''|{"|".join(DISABLED_SHELLS)}) SLOTWISE_SHELL={DEFAULT_SHELL};; esac
export LOGNAME="${{LOGNAME:-${{SLOTWISE_ACCOUNT%%:*}}}}" USER="${{USER:-${{SLOTWISE_ACCOUNT%%:*}}}}"
export SHELL="${{SHELL:-$SLOTWISE_SHELL}}"
"""

# `find_background SCOPE` sets SLOTWISE_NAMES, and succeeds if there are any. The scope `all` adds daemons, which have
# a session of their own, provided that this shell is the child of a container's init and so sees no foreign process.
_FIND_BACKGROUND = """
read_process() {
  read -r SLOTWISE_STAT 2>/dev/null <"/proc/$1/stat" || return
  set -- ${SLOTWISE_STAT##*) }
  SLOTWISE_SESSION=$4
  [ "$1" != Z ]
}
find_background() {
  read_process $$
  SLOTWISE_OWN_SESSION=$SLOTWISE_SESSION SLOTWISE_NAMES=
  for SLOTWISE_PID in /proc/[0-9]*; do
    SLOTWISE_PID=${SLOTWISE_PID#/proc/}
    case $SLOTWISE_PID in 1|$$) continue;; esac
    read_process "$SLOTWISE_PID" || continue
    [ "$SLOTWISE_SESSION" = "$SLOTWISE_OWN_SESSION" ] || [ "$1 $PPID" = "all 1" ] || continue
    SLOTWISE_STAT=${SLOTWISE_STAT#*\\(}
    SLOTWISE_NAMES="${SLOTWISE_NAMES:+$SLOTWISE_NAMES, }${SLOTWISE_STAT%) *}"
  done
  [ -n "$SLOTWISE_NAMES" ]
}
"""

# ECS signals only this shell, which forwards TERM to its process group.
_FORWARD_TERM = """trap 'trap "" TERM; SLOTWISE_STOPPED=1; kill -s TERM 0' TERM"""

# A shell starts a background command with INT and QUIT ignored. Under dash, only GNU `env` can restore them.
_EXEC_COMMAND = f"""
trap - INT QUIT
/usr/bin/env --default-signal=INT,QUIT {DEFAULT_SHELL} -c : 2>/dev/null || exec "$@"
exec /usr/bin/env --default-signal=INT,QUIT {DEFAULT_SHELL} -c 'exec "$@"' sh "$@"
"""

# A trap interrupts `wait`, so `wait` is repeated until the command has exited.
_WAIT_FOR_COMMAND = """
SLOTWISE_MAIN=$!
while wait $SLOTWISE_MAIN 2>/dev/null; SLOTWISE_STATUS=$?; kill -0 $SLOTWISE_MAIN 2>/dev/null; do :; done
"""

_WAIT_FOR_BACKGROUND = 'while [ -z "$SLOTWISE_STOPPED" ] && find_background session; do sleep 1; done 2>/dev/null'

# The container exits with this shell, which terminates the remaining processes.
_REPORT_BACKGROUND = f"""
if [ -z "$SLOTWISE_STOPPED" ] && find_background all; then
  sleep {BACKGROUND_GRACE_SECONDS} 2>/dev/null
  find_background all && printf {shlex.quote(f"\\n{BACKGROUND_NOTICE}\\n")} "$SLOTWISE_NAMES"
fi
exit $SLOTWISE_STATUS
"""


def build_runner(program: Program, setup_lines: list[str]) -> list[str]:
    """Return the shell code that runs the command in `$@` in a subshell and exits with its status.

    `setup_lines` run first in that subshell, so the variables that they export cannot affect the rest of this code.
    """
    return [
        _EXPORT_ACCOUNT,
        _FIND_BACKGROUND,
        *(['cd "$HOME" 2>/dev/null || cd /'] if program.use_account_home else []),
        _FORWARD_TERM,
        "(",
        *setup_lines,
        _EXEC_COMMAND,
        ") &",
        _WAIT_FOR_COMMAND,
        *([_WAIT_FOR_BACKGROUND] if program.wait_for_background else []),
        _REPORT_BACKGROUND,
    ]
