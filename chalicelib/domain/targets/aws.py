"""The target that makes one AWS API call under a connection's role."""

from typing import Annotated

from pydantic import Field, JsonValue

from chalicelib.domain.common.json_documents import map_strings
from chalicelib.domain.common.model import validate_on_input
from chalicelib.domain.common.names import Name
from chalicelib.domain.jobs.placeholders import validate_placeholders
from chalicelib.domain.resources.resource_set import ResourceSet
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.requirements import TargetContext, TargetRequirements

_Identifier = Annotated[str, Field(min_length=1, max_length=128)]


class AwsTarget(Target):
    kind = "aws"

    connection: Name
    service: _Identifier = Field(description="As the SDK names it: `sqs`, `lambda`, `stepfunctions`.")
    action: _Identifier
    parameters: Annotated[
        dict[str, JsonValue], validate_on_input(lambda values: map_strings(values, validate_placeholders))
    ] = {}  # noqa: RUF012
    region: _Identifier | None = Field(default=None, description="Slotwise's own by default.")

    def get_requirements(self, context: TargetContext) -> TargetRequirements:
        return TargetRequirements(frozenset({RequiredPermission(Permission.CONNECT, self.connection)}))

    def validate_target(self, resources: ResourceSet, field: str) -> None:
        resources.require_connection(self.connection, "aws", field=f"{field}.connection")
