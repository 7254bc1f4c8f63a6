"""Parses a crontab as cron does, and converts each line into a shell job with the same behaviour."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from chalicelib.domain.common import ids
from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.json_documents import Document, to_canonical_json
from chalicelib.domain.imports.conversion import ConversionError, ConvertedJob
from chalicelib.domain.imports.crontab_commands import build_script, mask_command, split_command
from chalicelib.domain.jobs.placeholders import PLACEHOLDER_START_PATTERN
from chalicelib.domain.security.credentials import mask_credentials

_SETTING_PATTERN = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*=[ \t]*(.*)")
_CRON_VARIABLES = {"MAILTO", "MAILFROM", "CRON_TZ", "RANDOM_DELAY", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"}
_CRON_SHELL, _CRON_PATH = "/bin/sh", "/usr/bin:/bin"
_ATTEMPT_TIMEOUT = "7d"
_ACCOUNT_PATTERN = re.compile(r"\w[\w.@$-]*")
_COMMON_ACCOUNT_PATTERN = re.compile(r"(root|nobody|www-data)[ \t]+[^- \t]")
_SETUP_COMMAND_PATTERN = r"cd|\.|source|export|sleep|test|\[\[?|command -v"
_PREAMBLE_PATTERN = re.compile(rf"(?:[({{]\s*|\w+=\S*\s+|(?:{_SETUP_COMMAND_PATTERN})\s[^;&|]*(?:&&|\|\||;)\s*)*")

_MAX_JOB_COUNT = 2000
_MAX_COPIED_CHARACTERS = 1_000_000
"""Each job copies all the settings above its line, so a short file could otherwise produce gigabytes of jobs."""


class CrontabLine(NamedTuple):
    number: int
    text: str
    settings: Mapping[str, str]
    """The variables that are set above this line."""


class ImportHost(NamedTuple):
    """The environment in which an imported line will run."""

    environment: str
    account: str | None
    """The environment's account, or None if it is unknown."""
    is_container: bool


def parse_job_lines(text: str) -> Iterator[CrontabLine]:
    settings: dict[str, str] = {}
    job_count = settings_length = copied_length = 0
    for number, raw_line in enumerate(re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff")), 1):
        line = raw_line.lstrip(" \t\xa0")
        if setting := _SETTING_PATTERN.fullmatch(line.rstrip(" \t")):
            settings[setting[1]], settings_length = _strip_quotes(setting[2]), settings_length + len(line)
        elif line.strip() and not line.startswith("#"):
            job_count, copied_length = job_count + 1, copied_length + settings_length
            if job_count > _MAX_JOB_COUNT or copied_length > _MAX_COPIED_CHARACTERS:
                raise ValidationError(
                    FieldViolation("text", f"is too much for one import from line {number} on; split the file there")
                )
            yield CrontabLine(number, line, dict(settings))


def convert_line(
    line: CrontabLine, *, is_system: bool, select_host: Callable[[str | None], ImportHost], time_zone: str | None
) -> ConvertedJob:
    """Return the job for `line`. `select_host` receives the line's user, which is None unless `is_system` is set."""
    schedule, user, command = _split_columns(line.text, is_system)
    settings = line.settings
    host = select_host(user)
    code, env = build_script(command, settings), _build_env(settings, host)
    if variable := next((name for name, value in env.items() if PLACEHOLDER_START_PATTERN.search(value)), None):
        raise ConversionError(f"{variable} holds what Slotwise would read as a placeholder; set it in the command")
    zone = settings.get("CRON_TZ") or time_zone
    target: Document = {"environment": host.environment, "language": "shell", "code": code, "env": env}
    target |= {"useAccountHome": True, "waitForBackground": True}
    body: Document = {
        "name": derive_name(line, is_system=is_system),
        "schedule": schedule,
        **({"timeZone": zone} if zone else {}),
        "runMissedJob": False,
        "onlyOneInstance": False,
        "responseTimeOut": _ATTEMPT_TIMEOUT,
        "scriptTarget": target,
    }
    recipients = [recipient for recipient in re.split(r"[,\s]+", settings.get("MAILTO", "")) if recipient]
    addresses = [recipient for recipient in recipients if "@" in recipient]
    if addresses or settings.get("MAILTO") == "":
        body["alert"] = {"emails": addresses}
    accounts = [recipient for recipient in recipients if "@" not in recipient]
    return ConvertedJob(body, list(_describe_differences(body, user, command, settings, accounts, host)))


def derive_name(line: CrontabLine, *, is_system: bool, is_masked: bool = True) -> str:
    """Return the name by which a repeated import recognises the job of `line`.

    Its digest leaves credentials out, or a viewer could test guesses against it. Stored jobs may still have the name
    with `is_masked` false.
    """
    schedule, user, command = _split_columns(line.text, is_system)
    target: Document = {"command": command, "env": _get_variables(line)}
    if is_masked:
        target = mask_credentials({"scriptTarget": target})["scriptTarget"]
    digest = ids.compute_digest(
        to_canonical_json([schedule, line.settings.get("CRON_TZ"), user, target["command"], target["env"]])
    )
    return f"{_get_program_name(target['command'])}-{digest[:6]}"


def build_line_fingerprint(line: CrontabLine, *, is_system: bool) -> str:
    """Return the fingerprint of a job that was created from `line` under the name with `is_masked` false."""
    schedule, _, command = _split_columns(line.text, is_system)
    code = build_script(command, line.settings, has_shebang=False)
    target = {"language": "shell", "code": code, "env": _get_variables(line)}
    return build_job_fingerprint({"schedule": schedule, "scriptTarget": target})


def build_job_fingerprint(document: Document) -> str:
    """Return the schedule, code and variables of the job `document` as one text, without its credentials."""
    target = mask_credentials(document).get("scriptTarget") or {}
    return to_canonical_json([document.get("schedule"), target.get("code"), target.get("env") or {}])


def _get_variables(line: CrontabLine) -> dict[str, str]:
    return {name: value for name, value in line.settings.items() if name not in _CRON_VARIABLES}


def _strip_quotes(value: str) -> str:
    quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
    return quoted[2] if quoted else value


def _build_env(settings: Mapping[str, str], host: ImportHost) -> dict[str, str]:
    """Return the variables that Debian's cron gives a command below `settings`, apart from the account's.

    That cron ignores a setting of LOGNAME, and strips trailing whitespace and quotes from each value a second time.
    """
    defaults = {"SHELL": _CRON_SHELL} | ({} if host.is_container else {"PATH": _CRON_PATH})
    return defaults | {
        name: _strip_quotes(value.rstrip(" \t")) for name, value in settings.items() if name != "LOGNAME"
    }


def _split_columns(text: str, is_system: bool) -> tuple[str, str | None, str]:
    if text.lower().startswith("@reboot"):
        raise ConversionError("@reboot names no time; keep the line in cron, or make it a service of that machine")
    time_field_count = 1 if text.startswith("@") else 5
    *words, command = re.split(r"[ \t]+", text.rstrip(" \t"), maxsplit=time_field_count + is_system)
    if len(words) < time_field_count + is_system:
        expected = "five time fields, a user and a command" if is_system else "five time fields and a command"
        raise ConversionError(
            f"{mask_command(text)[:80]!r} is neither a job nor a variable; "
            f"write {expected}, separated by plain spaces or tabs"
        )
    if is_system and not (_ACCOUNT_PATTERN.fullmatch(words[-1]) and not command.startswith("-")):
        raise ConversionError(f"{words[-1][:80]!r} is a command, not a user; import this file without --system")
    if not is_system and (account := _COMMON_ACCOUNT_PATTERN.match(command)):
        raise ConversionError(f"{account[1]!r} is a user, not a command; import this file with --system")
    if command.startswith(("*", "?", "-")):
        raise ConversionError(f"its command begins with {command.split()[0][:80]!r}; remove that sixth field or option")
    return " ".join(words[:time_field_count]), words[-1] if is_system else None, command


def _get_program_name(command: str) -> str:
    """Return the first program in `command` after any setup commands, such as a `cd`, a test or an assignment."""
    main_command = _PREAMBLE_PATTERN.sub("", command, count=1) or command
    return re.sub(r"[^\w.-]+", "", (main_command.split() or [""])[0].rpartition("/")[2]).lstrip(".-")[:64] or "cron"


def _describe_escapes(command: str) -> Iterator[str]:
    """Yield a warning for each character of `command` that cron interprets before the shell does."""
    shell_command, input_text = split_command(command)
    if input_text is not None:
        yield (
            f"An unescaped % ends the command after {mask_command(shell_command)[-24:]!r}, as in cron, and the "
            "rest is its standard input. If the command needs the %, write \\% and import the line again."
        )
    if "\\\\" in command:
        yield "A doubled backslash in the command is halved, as in Debian's cron; other versions keep both."


def _describe_differences(
    body: Document, user: str | None, command: str, settings: Mapping[str, str], accounts: list[str], host: ImportHost
) -> Iterator[str]:
    yield from _describe_escapes(command)
    if user is None or user != host.account:
        owner = repr(user) if user else "the crontab's owner"
        account = f"{host.account!r}, the account" if host.account else "the account"
        yield f"It runs as {account} of the environment {host.environment!r}, in place of {owner}."
    yield f"It is stopped after {_ATTEMPT_TIMEOUT}; cron has no limit."
    if settings.get("MAILTO") != "":
        yield "Output goes to the run's log, not into mail. Alerts tell of the first failure and of recovery."
    if accounts:
        yield f"MAILTO names {', '.join(accounts)}, which only that machine knows; put an address in `alert.emails`."
    if "timeZone" not in body:
        yield "Its times follow the installation's time zone, not the machine's; give a time zone if they differ."
    if "TZ" in settings:
        yield "TZ is passed to the command and does not move the schedule; CRON_TZ does that."
    if "PATH" not in settings and host.is_container:
        yield "PATH is the image's, not cron's."
    elif "PATH" not in settings:
        yield f"PATH is {_CRON_PATH}, as in Debian's cron; if yours had another, set PATH above the line."
    if "RANDOM_DELAY" in settings:
        yield "RANDOM_DELAY is left out; `jitter` spreads starts."
