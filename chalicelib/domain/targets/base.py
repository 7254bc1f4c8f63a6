"""The base class that declares the interface of every kind of target.

Code that serves several kinds reads the class variables of `Target`, and never compares `kind` with a string.
"""

from abc import abstractmethod
from collections.abc import Iterator
from datetime import timedelta
from functools import cache
from typing import Any, ClassVar, Self

from pydantic.alias_generators import to_camel
from pydantic_core import to_jsonable_python

from chalicelib.domain.common.json_documents import Document, to_canonical_json
from chalicelib.domain.common.model import Model
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.runs.task_pools import TaskPool
from chalicelib.domain.security.credential_matching import restore_credentials
from chalicelib.domain.security.credentials import (
    Credential,
    CredentialReplacer,
    find_credentials,
    mask_credentials,
    replace_credentials,
)
from chalicelib.domain.targets.requirements import ScopeCheckedModel, TargetContext, TargetRequirements


class Target(ScopeCheckedModel):
    kind: ClassVar[str]
    default_timeout: ClassVar[timedelta | None] = timedelta(hours=1)
    is_batch: ClassVar[bool] = True
    """If True, the job catches up after an outage and runs one at a time by default."""
    has_steps: ClassVar[bool] = False
    """If True, an attempt consists of tasks and child runs, instead of a call that a worker awaits."""
    needs_snapshot: ClassVar[bool] = False
    """If True, an attempt may have several steps, and so uses a snapshot of the definition with which it started."""
    task_pool: ClassVar[TaskPool | None] = None
    """The pool that bounds how many of the kind's tasks run at once on one machine, or None if it launches no task."""

    supports_callback: ClassVar[bool] = False
    """If True, the job may set `async`, and so report its outcome by callback."""
    supports_scheduled_engine: ClassVar[bool] = False
    """If True, the job may set `scheduledEngine`."""
    supports_development_runs: ClassVar[bool] = False
    """If True, a manual run may set `development`."""
    supports_rerun_from_failed_step: ClassVar[bool] = False
    """If True, a rerun may set `fromFailedStep`."""

    is_script: ClassVar[bool] = False
    """If True, a run has arbitrary side effects, so a parent that `refreshes_data_on_retry` does not repeat it."""
    refreshes_data_on_retry: ClassVar[bool] = False
    """If True, a retry repeats the child runs that succeeded, except scripts. If False, it resumes at the failure."""
    records_skipped_cells: ClassVar[bool] = False
    """If True, each cell of a step that a stopped attempt did not reach gets a `SKIPPED` run."""
    commits_changes: ClassVar[bool] = False
    """If True, a failed task may have committed to a database, and is retried only if it is known not to have."""
    sends_mail: ClassVar[bool] = False
    """If True, a task may receive the secret of the installation's mail connection."""
    publishes_under_job_name: ClassVar[bool] = False
    """If True, the job's datasource has the job's name, and is renamed with the job."""

    @abstractmethod
    def get_requirements(self, context: TargetContext) -> TargetRequirements: ...

    @abstractmethod
    def validate_target(self, resources: ResourceSet, field: str) -> None:
        """Raise `ValidationError` if the target, at the path `field`, is inconsistent or does not match `resources`."""

    def is_bound_to_worker(self, context: TargetContext) -> bool:
        """Return True if a whole attempt must finish within one worker's time limit."""
        return True

    def iterate_leaf_targets(self) -> Iterator[Target]:
        """Yield the targets that are defined inline in a group, or this target itself for any other kind."""
        yield self

    def get_credentials(self) -> list[Credential]:
        """Return the literal credentials in the target, with their paths from the root of the job."""
        return find_credentials(self._to_job_document())

    def mask_credentials(self) -> Self:
        return self._copy_from_job_document(mask_credentials(self._to_job_document()))

    def replace_credentials(self, replace: CredentialReplacer) -> Self:
        return self._copy_from_job_document(replace_credentials(self._to_job_document(), replace))

    def get_masked_fields(self) -> list[str]:
        return [credential.field for credential in self.get_credentials() if credential.contains_mask]

    def restore_credentials(self, stored: Target | None) -> tuple[Self, list[str]]:
        """Return the target with the value from `stored` for each mask, and the fields of the masks that have none."""
        if stored is None or type(stored) is not type(self):
            return self, self.get_masked_fields()
        # A field that was sent back unchanged keeps its stored text, which restoring credentials in JSON could
        # reformat.
        masked = stored.mask_credentials()
        unchanged = {
            name: getattr(stored, name)
            for name, value in self
            if to_canonical_json(to_jsonable_python(value))
            == to_canonical_json(to_jsonable_python(getattr(masked, name)))
        }
        document, unmatched_fields = restore_credentials(self._to_job_document(), stored._to_job_document())
        restored = self._copy_from_job_document(document).copy_with(**unchanged)
        if restored.mask_credentials() != self.mask_credentials():
            # The edit changed what marks a value as a credential, such as `language`. Restoring it would expose it.
            return self, self.get_masked_fields() or masked.get_masked_fields()
        return restored, unmatched_fields

    def _to_job_document(self) -> Document:
        return {_get_field_name(self.kind): _to_values(self)}

    def _copy_from_job_document(self, document: Document) -> Self:
        [fields] = document.values()
        copy: Self = _copy_with_values(self, fields)
        return copy


@cache
def _get_field_name(kind: str) -> str:
    return to_camel(f"{kind}_target")


def _to_values(value: Any) -> Any:
    """Return `value` with dictionaries for its models. Unlike `model_dump`, this does not copy a large body."""
    if isinstance(value, Model):
        fields = type(value).model_fields.items()
        return {field.alias or name: _to_values(getattr(value, name)) for name, field in fields}
    return list(map(_to_values, value)) if isinstance(value, list) else value


def _copy_with_values(original: Any, values: Any) -> Any:
    """Return `original` with `values`, shaped as by `_to_values`. It is not validated: a mask may exceed a limit."""
    if isinstance(original, Model):
        fields = type(original).model_fields.items()
        return original.copy_with(
            **{name: _copy_with_values(getattr(original, name), values[field.alias or name]) for name, field in fields}
        )
    return list(map(_copy_with_values, original, values, strict=True)) if isinstance(original, list) else values
