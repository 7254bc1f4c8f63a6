"""The permissions, dependencies and outputs of a target.

Authorization, scope checks and the check for empty jobs use them.
"""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

from pydantic_core import to_jsonable_python

from chalicelib.domain.common.json_documents import to_canonical_json
from chalicelib.domain.common.model import Model
from chalicelib.domain.security.permissions import RequiredPermission


class TargetContext(NamedTuple):
    """The fields of a job on which its target's requirements may depend."""

    name: str
    folder: str
    scheduled_engine: str | None


class MemberJob(NamedTuple):
    """A job that another job runs."""

    name: str
    kinds: tuple[str, ...] = ()
    """The kinds that the job may have. An empty tuple allows any kind."""


class TargetRequirements(NamedTuple):
    permissions: frozenset[RequiredPermission] = frozenset()
    member_jobs: frozenset[MemberJob] = frozenset()
    output_folders: Mapping[str, str] = {}
    """The folder of each published datasource, by datasource name."""
    recipients: frozenset[str] = frozenset()
    missing_work: str | None = None
    """Describes what the target must be given before it has any work, or None if it has work."""


class ScopeCheckedModel(Model):
    """A model in which any changed field expands the job's scope, unless the class variables below exempt that
    field.
    """

    scope_neutral_fields: ClassVar[frozenset[str]] = frozenset()
    reducible_fields: ClassVar[frozenset[str]] = frozenset()
    """The lists and optional fields from which elements may be removed without expanding the scope."""

    def get_scope_expansions(self, before: Self) -> set[str]:
        """Return the fields through which this model reads, writes or sends something that `before` did not."""
        return {
            field.alias or name
            for name, field in type(self).model_fields.items()
            if name not in self.scope_neutral_fields
            and not (_is_subset if name in self.reducible_fields else _is_equal)(
                getattr(self, name), getattr(before, name)
            )
        }


def _is_equal(new: Any, old: Any) -> bool:
    return to_canonical_json(to_jsonable_python(new)) == to_canonical_json(to_jsonable_python(old))


def _is_subset(new: Any, old: Any) -> bool:
    if isinstance(new, ScopeCheckedModel) and isinstance(old, type(new)):
        return not new.get_scope_expansions(old)
    if not (isinstance(new, list) and isinstance(old, list)):
        return new is None or _is_equal(new, old)
    if all(isinstance(item, str) for item in new + old):
        return set(new) <= set(old)
    # Steps and nodes must keep their order, and each old element matches at most one new element.
    remaining: Iterable[Any] = iter(old)
    return all(any(_is_subset(item, candidate) for candidate in remaining) for item in new)
