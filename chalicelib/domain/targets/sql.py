"""The targets that run SQL on a user's database: an import into a datasource, and a script."""

from pydantic import Field

from chalicelib.domain.common.names import Name
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.fields import WORKER_ENGINE, Engine, Publish, Sql, get_engine_permissions
from chalicelib.domain.targets.requirements import TargetContext, TargetRequirements


class DatabaseTarget(Target):
    has_steps = True
    task_pool = TaskPool.DATA_TASKS

    connection: Name
    engine: Engine = WORKER_ENGINE

    def is_bound_to_worker(self, context: TargetContext) -> bool:
        return self.engine == WORKER_ENGINE

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        resources.require_connection(self.connection, "sql", field=f"{field}.connection")
        if self.engine != WORKER_ENGINE:
            resources.require_environment(self.engine, field=f"{field}.engine")


class DatasourceTarget(DatabaseTarget):
    kind = "datasource"
    publishes_under_job_name = True

    query: Sql

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        permissions = {
            RequiredPermission(Permission.CONNECT, self.connection, is_basic=True),
            *get_engine_permissions(self.engine),
        }
        return TargetRequirements(frozenset(permissions), output_folders={context.name: context.folder})


class SqlScriptTarget(DatabaseTarget):
    kind = "sql_script"
    is_script = True
    commits_changes = True
    reducible_fields = frozenset({"publish"})

    sql: Sql
    publish: Publish | None = None
    transaction: bool = Field(default=True, description="False commits each statement separately.")

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        permissions = frozenset(
            {RequiredPermission(Permission.CONNECT, self.connection), *get_engine_permissions(self.engine)}
        )
        if self.publish is None:
            return TargetRequirements(permissions)
        return TargetRequirements(
            permissions | self.publish.get_required_permissions(context),
            output_folders={self.publish.name: self.publish.resolve_folder(context)},
        )
