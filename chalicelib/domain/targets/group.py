"""The target that runs steps sequentially, and the cells of each step concurrently."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from chalicelib.domain.common.errors import FieldViolation, ValidationError
from chalicelib.domain.common.names import Name
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.email import EmailTarget
from chalicelib.domain.targets.requirements import MemberJob, ScopeCheckedModel, TargetContext, TargetRequirements
from chalicelib.domain.targets.script import ScriptTarget


class Cell(ScopeCheckedModel):
    """A cell of a group's step. It sets exactly one of `job`, `scriptTarget` and `emailTarget`."""

    reducible_fields = frozenset({"email_target"})

    job: Name | None = None
    script_target: ScriptTarget | None = None
    email_target: EmailTarget | None = None

    @property
    def target(self) -> Target | None:
        return self.script_target or self.email_target

    @property
    def label(self) -> str:
        return self.target.kind if self.target else self.job or ""


class FlowGroupTarget(Target):
    kind = "flow_group"
    has_steps = True
    needs_snapshot = True
    supports_rerun_from_failed_step = True
    records_skipped_cells = True
    default_timeout = None
    reducible_fields = frozenset({"steps"})

    steps: list[Annotated[list[Cell], Field(max_length=20)]] = Field(default=[], max_length=50)

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        cells = [*step for step in self.steps]
        inline_requirements = [cell.target.get_requirements(context) for cell in cells if cell.target]
        return TargetRequirements(
            permissions=frozenset(
                required._replace(is_basic=False) for item in inline_requirements for required in item.permissions
            ),
            member_jobs=frozenset(MemberJob(cell.job) for cell in cells if cell.job),
            recipients=frozenset(*item.recipients for item in inline_requirements),
            missing_work=next(
                (f"each of its cells {item.missing_work}" for item in inline_requirements if item.missing_work),
                None if cells else "a cell",
            ),
        )

    def is_bound_to_worker(self, context: TargetContext) -> bool:
        return False

    def iterate_leaf_targets(self) -> Iterator[Target]:
        return (cell.target for step in self.steps for cell in step if cell.target)

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        for step_index, step in enumerate(self.steps):
            for cell_index, cell in enumerate(step):
                cell_field = f"{field}.steps.{step_index}.{cell_index}"
                set_fields = [name for name, value in cell.to_document().items() if value is not None]
                if len(set_fields) != 1:
                    raise ValidationError(
                        FieldViolation(
                            cell_field, "is not a cell; send exactly one of `job`, `scriptTarget` and `emailTarget`"
                        )
                    )
                if cell.target:
                    cell.target.validate_target(resources, f"{cell_field}.{set_fields[0]}")
