"""Holds the connections, environments and datasources that a job requires, and checks access to them."""

from dataclasses import dataclass, field

from chalicelib.domain.common.validation import create_field_error
from chalicelib.domain.data.datasources import Datasource
from chalicelib.domain.resources.connections import Connection, ConnectionKind
from chalicelib.domain.resources.environments import Environment
from chalicelib.domain.security.permissions import Permission, RequiredPermission
from chalicelib.domain.security.users import User

Resource = Connection | Environment | Datasource


@dataclass
class ResourceSet:
    """The resources to which a set of required permissions refers, by name. Resources that do not exist are absent."""

    connections: dict[str, Connection] = field(default_factory=dict)
    environments: dict[str, Environment] = field(default_factory=dict)
    datasources: dict[str, Datasource] = field(default_factory=dict)

    def find_resource(self, required: RequiredPermission) -> Resource | None:
        if required.is_datasource:
            return self.datasources.get(required.resource_name)
        if required.permission is Permission.CONNECT:
            return self.connections.get(required.resource_name)
        return self.environments.get(required.resource_name) if required.permission is Permission.USE else None

    def is_allowed(self, user: User, required: RequiredPermission) -> bool:
        if required.scope == "folder":
            return user.has_permission(required.permission, required.resource_name)
        resource = self.find_resource(required)
        if isinstance(resource, Datasource):
            return user.has_permission(required.permission, resource.folder)
        return user.is_admin or (resource is not None and user.can_use_resource(resource.id))

    def require_connection(self, name: str, kind: ConnectionKind, *, field: str) -> Connection:
        if (connection := self.connections.get(name)) is None:
            raise create_field_error(
                field, name, "is not a connection; GET /v1/connections lists those that you may use"
            )
        if connection.spec.kind != kind:
            raise create_field_error(
                field, name, f"is of the kind {connection.spec.kind!r}; use one of the kind {kind!r}"
            )
        return connection

    def require_environment(self, name: str, *, field: str) -> None:
        if name not in self.environments:
            raise create_field_error(
                field, name, "is not an environment; GET /v1/environments lists those that you may use"
            )

    def require_datasource(self, name: str, *, field: str) -> None:
        if name not in self.datasources:
            raise create_field_error(field, name, "is not a datasource; first create the job that publishes it")
