"""Builds the single data task step of an import or a SQL script."""

from typing import Literal

from chalicelib.domain.data.task_specs import InstantText, SqlTaskSpec, UnixTimeText, find_parameter_indexes
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.placeholders import bind_placeholders
from chalicelib.domain.runs.run import Run
from chalicelib.domain.targets.sql import DatabaseTarget, DatasourceTarget, SqlScriptTarget
from chalicelib.targets.task_context import Step, TaskContext, TaskSpec


def build_steps(definition: Definition, run: Run) -> list[Step]:
    match definition.target:
        case DatasourceTarget() as source:
            return [lambda context: _build_task_spec(context, source, "import", source.query, definition.name)]
        case script:
            assert isinstance(script, SqlScriptTarget)
            datasource_name = script.publish.name if script.publish else None
            return [lambda context: _build_task_spec(context, script, "script", script.sql, datasource_name)]


def _build_task_spec(
    context: TaskContext,
    target: DatabaseTarget,
    kind: Literal["import", "script"],
    sql: str,
    datasource_name: str | None,
) -> TaskSpec:
    resolved = context.get_connection(target.connection, "sql")
    sql, parameters = bind_placeholders(sql, context.placeholder_values)
    published_names = {context.build_output_key(): datasource_name} if datasource_name else {}
    sql_spec = SqlTaskSpec(
        kind=kind,
        url=resolved.connection.spec.address,
        password=resolved.secret,
        sql=sql,
        parameters=parameters,
        instants=find_parameter_indexes(parameters, InstantText),
        unix_times=find_parameter_indexes(parameters, UnixTimeText),
        output=next(iter(published_names), None),
        transaction=not isinstance(target, SqlScriptTarget) or target.transaction,
    )
    return TaskSpec(target.engine, sql_spec, published_names=published_names)
