"""Converts other schedulers' definitions to job bodies.

Nothing is stored: the client applies the bodies like a manifest's.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from functools import partial

from pydantic import Field

from chalicelib.access.os_users import get_account_name
from chalicelib.domain.common.errors import ValidationError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import ROOT_FOLDER, Name, NewFolder
from chalicelib.domain.common.validation import create_field_error, validate_document
from chalicelib.domain.imports import crontab, eventbridge
from chalicelib.domain.imports.conversion import ConversionError, ConvertedJob
from chalicelib.domain.manifests.variables import escape_references
from chalicelib.domain.resources.environments import EnvironmentSpec
from chalicelib.domain.schedules.schedule import ZoneName
from chalicelib.domain.schedules.slot_calculator import SlotCalculator
from chalicelib.ports.aws_client import AwsCall
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.manifests.import_names import find_stored_aliases, resolve_names
from chalicelib.store import keys

_DEFAULT_ENVIRONMENT = "local"

_PARAMETER_NAME_CONVERTERS: list[Callable[[str], str]] = [
    lambda name: name[:1].lower() + name[1:],
    lambda name: name.replace("Db", "DB"),
]


class ImportOptions(Model):
    folder: NewFolder = ROOT_FOLDER
    paused: bool = Field(default=True, description="So that nothing runs in both places.")


class CrontabRequest(ImportOptions):
    text: str
    system: bool = Field(default=False, description="Each line has a user before its command, as in /etc/crontab.")
    environment: Name | None = Field(
        default=None, description="By default `local`, or with `system` the one whose `osUser` is the line's user."
    )
    time_zone: ZoneName | None = Field(default=None, description="For the lines that no CRON_TZ is above.")
    alerts: bool = Field(default=True, description="False leaves MAILTO out, for an installation that cannot mail.")
    alert_connection: Name | None = None


class EventBridgeRequest(ImportOptions):
    connection: Name
    schedules: list[Document] = Field(default=[], description="Replies of Scheduler's GetSchedule.")
    rules: list[Document] = Field(default=[], description="Rules of ListRules, each with its `Targets` added.")


class SkippedLine(Model):
    line: int
    reason: str


class SkippedSchedule(Model):
    name: str
    reason: str


class ConversionResult(Model):
    jobs: list[Document]
    differences: dict[str, list[str]] = Field(description="By the job's name: how it will not behave as it did.")
    sources: dict[str, str] = Field(
        default_factory=dict, description="By the job's name: its line of the crontab, as in `line 12`."
    )


class CrontabConversion(ConversionResult):
    skipped: list[SkippedLine]


class EventBridgeConversion(ConversionResult):
    skipped: list[SkippedSchedule]


def convert_crontab(context: RequestContext, body: CrontabRequest) -> CrontabConversion:
    if "\0" in body.text:
        raise create_field_error("text", "\0", "is in it, as in a file saved as UTF-16; save it as UTF-8")
    result = CrontabConversion(jobs=[], differences={}, skipped=[])
    select_host = partial(_select_host, context, body, _list_local_environments(context))
    names_by_alias: dict[str, str] = {}
    fingerprints: dict[str, str] = {}
    for line in crontab.parse_job_lines(body.text):
        try:
            job = crontab.convert_line(line, is_system=body.system, select_host=select_host, time_zone=body.time_zone)
            if not body.alerts and job.body.pop("alert", {}).get("emails"):
                job.differences.append("MAILTO is left out, so nobody there is alerted.")
            if body.alert_connection and body.alerts:
                job.body["alert"] = job.body.get("alert", {}) | {"connection": body.alert_connection}
            _add_job(context, result, body, job)
            name, alias = result.jobs[-1]["name"], crontab.derive_name(line, is_system=body.system, is_masked=False)
            result.sources[name] = f"line {line.number}"
            names_by_alias[_make_unique(alias, names_by_alias)] = name
            fingerprints[name] = crontab.build_line_fingerprint(line, is_system=body.system)
        except (ConversionError, ValidationError) as error:
            result.skipped.append(SkippedLine(line=line.number, reason=str(error)))
    aliases = {name: alias for alias, name in names_by_alias.items()}
    aliases = find_stored_aliases(context.repository, aliases, fingerprints, body.folder)
    return _rename_for_folder(context, result, body.folder, aliases)


def convert_eventbridge(context: RequestContext, body: EventBridgeRequest) -> EventBridgeConversion:
    result = EventBridgeConversion(jobs=[], differences={}, skipped=[])
    for source, target, convert in _iterate_sources(body):
        try:
            job = _convert_untrusted_document(convert)
            call = job.body["awsTarget"]
            job.body["awsTarget"] = {
                "connection": body.connection,
                **_extract_region(source),
                **_normalize_sdk_parameters(context, call),
            }
            _add_job(context, result, body, job)
        except (ConversionError, ValidationError) as error:
            result.skipped.append(SkippedSchedule(name=eventbridge.derive_job_name(source, target), reason=str(error)))
    return _rename_for_folder(context, result, body.folder, {})


def _list_local_environments(context: RequestContext) -> list[EnvironmentSpec]:
    """Return the environments on this machine that the user may use. On AWS there are none."""
    if not context.runtime.capabilities.runs_local_tasks:
        return []
    user = context.user
    return [
        environment.spec
        for environment in context.repository.query_collection(keys.ENVIRONMENTS)
        if user.is_admin or user.can_use_resource(environment.id)
    ]


def _select_host(
    context: RequestContext, request: CrontabRequest, environments: list[EnvironmentSpec], user: str | None
) -> crontab.ImportHost:
    """Return the host on which a crontab line of `user` runs.

    Another user's line runs as root only if `request.environment` selects that.
    """
    os_users = {spec.name: get_account_name(spec) for spec in environments}
    name = request.environment or _DEFAULT_ENVIRONMENT
    if user and not request.environment and os_users.get(name) != user:
        name = next((candidate for candidate, os_user in os_users.items() if os_user == user), name)
        if os_users.get(name) == "root" != user:
            raise ConversionError(
                f"its user is {user!r}, but it would run as root; create an environment whose osUser is {user!r}, "
                "or name the environment to use"
            )
    is_container = not context.runtime.capabilities.runs_local_tasks
    return crontab.ImportHost(name, os_users.get(name), is_container=is_container)


def _rename_for_folder[C: ConversionResult](
    context: RequestContext, result: C, folder: str, aliases: Mapping[str, str]
) -> C:
    """Return `result` with the names that its jobs have, or will have, in `folder`."""
    names = resolve_names(context.repository, list(result.differences), folder, aliases)
    return result.copy_with(
        jobs=[job | {"name": names[job["name"]]} for job in result.jobs],
        differences={names[name]: notes for name, notes in result.differences.items()},
        sources={names[name]: source for name, source in result.sources.items()},
    )


def _make_unique(name: str, used_names: Container[str]) -> str:
    """Return `name`, with the lowest numeric suffix that it needs in order not to be in `taken`."""
    candidate, number = name, 1
    while candidate in used_names:
        candidate = f"{name}-{(number := number + 1)}"
    return candidate


def _add_job(context: RequestContext, result: ConversionResult, options: ImportOptions, job: ConvertedJob) -> None:
    name = _make_unique(job.body["name"], result.differences)
    body = {"name": name, "folder": options.folder, "paused": options.paused} | job.body | {"name": name}
    definition, now = (
        validate_document(NewJob, body).validate_and_fill_defaults(context.runtime.limits.max_attempt_duration),
        context.runtime.clock.now(),
    )
    if not SlotCalculator.from_timing(
        definition, now, context.repository.get_installation().zone_periods
    ).get_next_slot(now):
        raise ConversionError("it will never run again, so there is nothing to move")
    result.jobs.append(escape_references(body))
    result.differences[name] = job.differences


def _iterate_sources(body: EventBridgeRequest) -> Iterator[tuple[Document, Document, Callable[[], ConvertedJob]]]:
    for schedule in body.schedules:
        yield schedule, {}, partial(eventbridge.convert_schedule, schedule)
    for rule in body.rules:
        targets = rule.get("Targets")
        for target in targets if isinstance(targets, list) and targets else [{}]:
            yield rule, target, partial(eventbridge.convert_rule, rule, target)


def _convert_untrusted_document(convert: Callable[[], ConvertedJob]) -> ConvertedJob:
    """Call `convert`, and report a malformed document as a conversion error.

    AWS's documents have hundreds of fields, and may have been pasted by hand.
    """
    try:
        return convert()
    except KeyError as error:
        raise ConversionError(f"it lacks {error}; send it whole, as AWS describes it") from None
    except (ValueError, TypeError, AttributeError, OverflowError, OSError, RecursionError) as error:
        raise ConversionError(f"it is not as AWS describes one ({error}); send it unchanged") from None


def _extract_region(source: Document) -> Document:
    """Return the `region` field from the ARN of `source`, if it has one.

    A universal target is called in its schedule's region.
    """
    parts = str(source.get("Arn")).split(":")
    return {"region": parts[3]} if parts[3:] else {}


def _normalize_sdk_parameters(context: RequestContext, call: Document) -> Document:
    """Return `call` with the parameter names that the SDK expects.

    A universal target capitalizes its field names and writes `Db` for `DB`, regardless of the service's own names.
    """
    if (violation := context.runtime.aws_client.find_violation(AwsCall(**call))) is None:
        return call
    # Only top-level names are converted, because a nested name may be user-defined, such as a tag key.
    for convert_name in _PARAMETER_NAME_CONVERTERS:
        renamed_call: Document = call | {
            "parameters": {convert_name(name): value for name, value in call["parameters"].items()}
        }
        if not context.runtime.aws_client.find_violation(AwsCall(**renamed_call)):
            return renamed_call
    raise ConversionError(f"its call does not fit the SDK ({': '.join(violation)}); write an `awsTarget` for it")
