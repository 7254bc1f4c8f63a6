"""Parses a manifest into entries, and validates each entry in isolation."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import ConfigDict, Field

from chalicelib.domain.common.errors import ConflictError, FieldViolation, NotFoundError, RequestError, ValidationError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import ROOT_FOLDER, Name, NewFolder, NewName
from chalicelib.domain.common.validation import validate_document
from chalicelib.domain.manifests.managed_resources import ResourceKind
from chalicelib.domain.manifests.parsing import ManifestSyntaxError, YamlList, YamlMap, find_line_number, parse_manifest
from chalicelib.domain.manifests.type_coercion import coerce_scalars, get_scalar_schema
from chalicelib.domain.manifests.variables import resolve_variables
from chalicelib.domain.resources.settings import Settings
from chalicelib.domain.schedules.calendars import CalendarSpec
from chalicelib.domain.security.users import Profile
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.common.resource_crud import ResourceCrud
from chalicelib.services.identity.grants import GrantRequest, list_granted_folders
from chalicelib.services.identity.users import get_user
from chalicelib.services.jobs.create import NewJob
from chalicelib.services.manifests.jobs import find_stored_jobs
from chalicelib.services.manifests.steps import ApplyOptions, FileId, ManifestProblem, PlanStep, build_problems
from chalicelib.services.resources.connections import CONNECTIONS, NewConnection
from chalicelib.services.resources.datasources import get_datasource
from chalicelib.services.resources.environments import ENVIRONMENTS, NewEnvironment
from chalicelib.services.schedules.calendars import CALENDARS
from chalicelib.services.system.settings import get_settings

_CRUD_BY_KIND: dict[ResourceKind, ResourceCrud[Any]] = {
    "connection": CONNECTIONS,
    "environment": ENVIRONMENTS,
    "calendar": CALENDARS,
}


class _NamedBody(Model):
    name: Name


def find_stored_document(context: RequestContext, kind: ResourceKind, body: Document) -> Document | None:
    """Return the stored document that `body` identifies, or None if the caller may not view one.

    `body` is not validated yet.
    """
    with suppress(ValidationError, NotFoundError):
        if kind == "grant":
            user = validate_document(_NamedBody, {"name": body.get("user")}).name
            is_granted = body.get("folder") in list_granted_folders(context, user, body.get("right"))
            return {"folder": body["folder"]} if is_granted else None
        if kind == "settings":
            return get_settings(context).to_document()
        name = validate_document(_NamedBody, {"name": body.get("name")}).name
        if kind == "user":  # Only administrators create users, so the rules for new names skip other callers.
            is_viewable = context.user.is_admin or name == context.user.name
            return get_user(context, name).to_document() if is_viewable else {"name": name}
        if kind == "datasource":
            return get_datasource(context, name).to_document()
        if kind == "job":
            job = find_stored_jobs(context, [name]).get(name)
            return job.definition.mask_credentials().to_document() if job else None
        spec: Model = _CRUD_BY_KIND[kind].find(context, name).spec
        return spec.to_document()
    return None


class DatasourceEntry(Model):
    """Reserves the name of a datasource that jobs read and no job publishes."""

    name: NewName
    folder: NewFolder = ROOT_FOLDER


ENTRY_MODELS: dict[ResourceKind, type[Model]] = {
    "connection": NewConnection,
    "environment": NewEnvironment,
    "calendar": CalendarSpec,
    "settings": Settings,
    "user": Profile,
    "grant": GrantRequest,
    "datasource": DatasourceEntry,
    "job": NewJob,
}
"""The model of each entry kind, in dependency order: a kind can depend only on earlier kinds and on itself."""


class Manifest(Model):
    """A file for `slotwise apply`."""

    model_config = ConfigDict(json_schema_extra={"patternProperties": {r"^(x-|\$schema$)": {}}})

    id: FileId | None = Field(default=None, description="Names the file for `--prune`, wherever it is kept.")
    connections: list[NewConnection] = Field(default=[])
    environments: list[NewEnvironment] = Field(default=[])
    calendars: list[CalendarSpec] = Field(default=[])
    settings: Settings | None = Field(default=None, description="Only the given fields are set.")
    users: list[Profile] = Field(default=[], description="Only the given fields are set. Users are never pruned.")
    grants: list[GrantRequest] = Field(default=[])
    datasources: list[DatasourceEntry] = Field(default=[])
    jobs: list[NewJob] = Field(default=[])


class ManifestEntry(NamedTuple):
    kind: ResourceKind
    name: str
    line: int | None
    body: Document | None = None
    """The entry as written in the manifest, with variables unresolved."""
    model: Model | None = None
    """The validated entry, or None if the resource is to be deleted."""
    planned_step: PlanStep | None = None
    """The step that a plan showed for this entry. None while the plan is being made."""


def parse_entry(
    context: RequestContext, options: ApplyOptions, kind: ResourceKind, body: Any, line: int | None
) -> ManifestEntry:
    if not isinstance(body, dict):
        raise ValidationError(FieldViolation("", "has no fields; write them below it, as in `- name: nightly`"))
    document = resolve_variables(kind, body, options.variables)
    try:
        model: Any = validate_document(ENTRY_MODELS[kind], document)
    except ValidationError:  # The store is read only after a failure, since a manifest may have thousands of entries.
        model = validate_document(ENTRY_MODELS[kind], document, stored=find_stored_document(context, kind, document))
    if isinstance(model, GrantRequest):
        return ManifestEntry(kind, f"{model.to_permission()} for {model.user}", line, body, model)
    if isinstance(model, NewJob):
        model = model.validate_and_fill_defaults(context.runtime.limits.max_attempt_duration)
    return ManifestEntry(kind, "settings" if kind == "settings" else model.name, line, body, model)


@dataclass
class ParsedManifest:
    id: str | None = None
    entries: dict[tuple[ResourceKind, str], ManifestEntry] = field(default_factory=dict)
    problems: list[ManifestProblem] = field(default_factory=list)
    _trees: dict[tuple[ResourceKind, str], YamlMap] = field(default_factory=dict)

    @classmethod
    def from_text(cls, context: RequestContext, options: ApplyOptions, text: str) -> ParsedManifest:
        manifest = cls()
        try:
            for kind, tree, line in manifest._iterate_entries(parse_manifest(text)):
                manifest._add_entry(context, options, kind, tree, line)
        except ManifestSyntaxError as error:
            manifest.problems.append(ManifestProblem(line=error.line, message=str(error)))
        return manifest

    def add_error(self, entry: ManifestEntry, error: RequestError, tree: Any = None) -> None:
        tree = tree or self._trees.get((entry.kind, entry.name))
        for problem in build_problems(error, entry.kind, entry.name, entry.line):
            line = entry.line and find_line_number(tree, (problem.field or "").split("."), entry.line)
            self.problems.append(problem.copy_with(line=line))

    def _iterate_entries(self, root: Any) -> Iterator[tuple[ResourceKind, Any, int]]:
        if not isinstance(root, YamlMap):
            raise ManifestSyntaxError(1, "has no `jobs:`; begin the file with that line, and list the jobs below it")
        kinds_by_section = {f"{kind}s": kind for kind in ENTRY_MODELS if kind != "settings"}
        header: Document = {
            name: coerce_scalars(value, get_scalar_schema(Manifest)) if isinstance(value, str) else {}
            for name, value in root.items()
            if name not in kinds_by_section and name not in {"$schema", "settings"} and not name.startswith("x-")
        }
        try:
            self.id = validate_document(Manifest, header).id
        except ValidationError as error:
            self.problems += [
                ManifestProblem(
                    line=root.lines.get(violation.field, 1), field=violation.field, message=violation.message
                )
                for violation in error.violations
            ]
        if (settings := root.get("settings")) and coerce_scalars(settings, get_scalar_schema(Settings)) is not None:
            yield "settings", settings, root.lines["settings"]
        for name, kind in kinds_by_section.items():
            if isinstance(items := root.get(name), YamlList):
                yield from ((kind, tree, line) for tree, line in zip(items, items.lines, strict=True))
            elif items and (
                isinstance(items, YamlMap) or coerce_scalars(items, get_scalar_schema(Manifest)) is not None
            ):
                raise ManifestSyntaxError(
                    root.lines[name], f"has `{name}`, which is not a list; begin each entry with `- `"
                )

    def _add_entry(
        self, context: RequestContext, options: ApplyOptions, kind: ResourceKind, tree: Any, line: int
    ) -> None:
        try:
            entry = parse_entry(
                context, options, kind, coerce_scalars(tree, get_scalar_schema(ENTRY_MODELS[kind])), line
            )
            if (first_entry := self.entries.setdefault((kind, entry.name), entry)) is not entry:
                raise ConflictError(f"It is already on line {first_entry.line}; keep one, or rename one.")
            self._trees[kind, entry.name] = tree
        except RecursionError:
            raise ManifestSyntaxError(
                line, "is nested too deeply, counting what its aliases hold; use fewer levels"
            ) from None
        except RequestError as error:
            name = tree.get("name") if isinstance(tree, YamlMap) else None
            self.add_error(ManifestEntry(kind, str(name) if isinstance(name, str) else "", line), error, tree)
