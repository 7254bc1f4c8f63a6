"""The target that runs SQL over datasources and publishes the results as datasources."""

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.model import Model
from chalicelib.domain.common.names import Name, NewName
from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.fields import (
    WORKER_ENGINE,
    Engine,
    Publish,
    Sql,
    get_engine_permissions,
    get_read_permissions,
)
from chalicelib.domain.targets.requirements import MemberJob, TargetContext, TargetRequirements

_MAX_OUTPUT_COUNT = 20
"""A flow's outputs are published in one transaction, which limits their number."""

_NODE_FIELD_SETS = [{"refresh"}, {"runFlow"}, {"runScript"}, {"name", "sql"}, {"output", "publish"}]


class Node(Model):
    """A node of a flow. It sets exactly one of `refresh`, `runFlow`, `runScript`, `name` with `sql`, or `output` with
    `publish`.
    """

    refresh: Name | None = None
    run_flow: Name | None = None
    run_script: Name | None = None
    name: NewName | None = None
    sql: Sql | None = None
    output: Name | None = None
    publish: Publish | None = None

    @property
    def member(self) -> MemberJob | None:
        if self.refresh:
            return MemberJob(self.refresh, ("datasource",))
        if self.run_flow:
            return MemberJob(self.run_flow, ("flow",))
        return MemberJob(self.run_script, ("script", "sql_script")) if self.run_script else None


class FlowTarget(Target):
    kind = "flow"
    has_steps = True
    needs_snapshot = True
    task_pool = TaskPool.DATA_TASKS
    supports_scheduled_engine = True
    supports_development_runs = True
    refreshes_data_on_retry = True
    scope_neutral_fields = frozenset({"sample_rows"})
    reducible_fields = frozenset({"sources", "nodes"})

    sources: list[Name] = Field(default=[], max_length=50)
    nodes: list[Node] = Field(default=[], max_length=100)
    engine: Engine = WORKER_ENGINE
    sample_rows: int = Field(default=1000, ge=1, le=10_000_000, description="Of each source, in a development run.")

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        outputs = [node.publish for node in self.nodes if node.publish]
        permissions = get_read_permissions(self.sources).union(
            get_engine_permissions(self.engine, context.scheduled_engine),
            *(output.get_required_permissions(context) for output in outputs),
        )
        has_work = any(node.publish or node.refresh or node.run_flow for node in self.nodes)
        return TargetRequirements(
            frozenset(permissions),
            member_jobs=frozenset(node.member for node in self.nodes if node.member),
            output_folders={output.name: output.resolve_folder(context) for output in outputs},
            missing_work=None if has_work else "an `output`, `refresh` or `runFlow` node",
        )

    def is_bound_to_worker(self, context: TargetContext) -> bool:
        is_on_worker = self.engine == (context.scheduled_engine or self.engine) == WORKER_ENGINE
        return is_on_worker and not any(node.member for node in self.nodes)

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        if self.engine != WORKER_ENGINE:
            resources.require_environment(self.engine, field=f"{field}.engine")
        tables: dict[str, str] = {}
        for index, source in enumerate(self.sources):
            resources.require_datasource(source, field=f"{field}.sources.{index}")
            _declare_table(tables, source, f"{field}.sources.{index}")
        published: set[str] = set()
        for index, node in enumerate(self.nodes):
            node_field = f"{field}.nodes.{index}"
            if {name for name, value in node.to_document().items() if value is not None} not in _NODE_FIELD_SETS:
                raise ValidationError(
                    FieldViolation(
                        node_field, f"is not a node; send {', or '.join(map(_describe_field_set, _NODE_FIELD_SETS))}"
                    )
                )
            if node.name:
                _declare_table(tables, node.name, f"{node_field}.name")
            if node.output and node.publish:
                if node.output not in tables.values():
                    raise create_field_error(
                        f"{node_field}.output", node.output, "is not a source or an earlier node; name one that is"
                    )
                if node.publish.name in published or len(published) == _MAX_OUTPUT_COUNT:
                    problem = f"is one too many; publish each name once, and at most {_MAX_OUTPUT_COUNT}"
                    raise create_field_error(f"{node_field}.publish.name", node.publish.name, problem)
                published.add(node.publish.name)


def _declare_table(tables: dict[str, str], name: str, field: str) -> None:
    """Add `name` to `tables`, and reject a duplicate.

    With shadowing, removing a node would change what later nodes read.
    """
    if name.casefold() in tables:
        raise create_field_error(
            field, name, "is already the name of a source or node, and SQL ignores case; choose another"
        )
    tables[name.casefold()] = name


def _describe_field_set(field_set: set[str]) -> str:
    return " with ".join(f"`{name}`" for name in sorted(field_set))
