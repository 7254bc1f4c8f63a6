"""Builds a flow's steps: one for each job that it runs, and one for each segment of SQL and output nodes
between them.
"""

import re
from functools import partial
from itertools import groupby

from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, InstantText, find_parameter_indexes
from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.jobs.placeholders import bind_placeholders
from chalicelib.domain.runs.run import Run
from chalicelib.domain.runs.states import Trigger
from chalicelib.domain.targets.flow import FlowTarget, Node
from chalicelib.domain.targets.group import Cell
from chalicelib.targets.task_context import Step, TaskContext, TaskSpec


def build_steps(definition: Definition, run: Run) -> list[Step]:
    flow = definition.flow_target
    assert flow
    # A development run must not publish, so it omits the flow's jobs, which would publish their outputs.
    remaining_nodes = [node for node in flow.nodes if not (run.development and node.member)]
    steps: list[Step] = []
    readable_tables = flow.sources
    for runs_jobs, segment in groupby(remaining_nodes, key=lambda node: node.member is not None):
        nodes = list(segment)
        remaining_nodes = remaining_nodes[len(nodes) :]
        if runs_jobs:
            steps += [[Cell(job=node.member.name)] for node in nodes if node.member]
        else:
            steps.append(partial(_build_task_spec, flow, readable_tables, nodes, remaining_nodes))
            readable_tables = [*readable_tables, *(node.name for node in nodes if node.name)]
    return steps


def _build_task_spec(
    flow: FlowTarget, readable_tables: list[str], nodes: list[Node], remaining_nodes: list[Node], context: TaskContext
) -> TaskSpec:
    run = context.run
    queries = []
    outputs, published_names, intermediate_keys = {}, {}, {}
    for index, node in enumerate(nodes):
        key = context.build_output_key(index)
        if node.name and node.sql:
            sql, parameters = bind_placeholders(node.sql, context.placeholder_values)
            instants = find_parameter_indexes(parameters, InstantText)
            queries.append(FlowQuery(name=node.name, sql=sql, parameters=parameters, instants=instants))
            if _is_referenced(node.name, remaining_nodes):
                outputs[key], intermediate_keys[node.name] = node.name, key
        elif node.output and node.publish and not run.development:
            outputs[key], published_names[key] = node.output, node.publish.name

    # A source that only a later segment reads may have no data until an intermediate refresh has run.
    sources = [name for name in flow.sources if _is_referenced(name, nodes)]
    flow_spec = FlowTaskSpec(
        inputs={name: context.get_table_key(name) for name in sources} | dict(context.intermediate_keys),
        readable_names=readable_tables,
        queries=queries,
        outputs=outputs,
        sample_rows=flow.sample_rows if run.development else None,
    )
    is_manual = run.trigger is Trigger.MANUAL
    engine = flow.engine if is_manual else context.job.definition.scheduled_engine or flow.engine
    return TaskSpec(engine, flow_spec, published_names=published_names, intermediate_keys=intermediate_keys)


def _is_referenced(table: str, nodes: list[Node]) -> bool:
    """Return whether `nodes` may reference `table`. False positives are possible.

    SQL can write a name in any letter case, and doubles the quotes inside it.
    """
    name_regex = "".join(re.escape(character) + ("+" if character in "'\"" else "") for character in table.casefold())
    pattern = re.compile(rf"(?<![a-z_]){name_regex}(?![a-z_])")
    return any(node.output == table or pattern.search((node.sql or "").casefold()) for node in nodes)
