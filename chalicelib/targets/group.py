"""Returns the steps of a group job, which its definition lists explicitly."""

from chalicelib.domain.jobs.definition import Definition
from chalicelib.domain.runs.run import Run
from chalicelib.targets.task_context import Step


def build_steps(definition: Definition, run: Run) -> list[Step]:
    assert definition.flow_group_target
    return list(definition.flow_group_target.steps)
