"""The registry of target kinds. Each field of `TargetFields` registers one kind."""

from typing import TYPE_CHECKING, Literal, get_args

from chalicelib.domain.common.model import Model
from chalicelib.domain.targets.aws import AwsTarget
from chalicelib.domain.targets.base import Target
from chalicelib.domain.targets.email import EmailTarget
from chalicelib.domain.targets.flow import FlowTarget
from chalicelib.domain.targets.group import FlowGroupTarget
from chalicelib.domain.targets.http import HttpTarget
from chalicelib.domain.targets.script import ScriptTarget
from chalicelib.domain.targets.sql import DatasourceTarget, SqlScriptTarget


class TargetFields(Model):
    """One field for each kind of target. A job sets exactly one."""

    http_target: HttpTarget | None = None
    script_target: ScriptTarget | None = None
    sql_script_target: SqlScriptTarget | None = None
    datasource_target: DatasourceTarget | None = None
    flow_target: FlowTarget | None = None
    email_target: EmailTarget | None = None
    aws_target: AwsTarget | None = None
    flow_group_target: FlowGroupTarget | None = None


TARGET_CLASSES: list[type[Target]] = [get_args(field.annotation)[0] for field in TargetFields.model_fields.values()]

if TYPE_CHECKING:  # A type checker cannot evaluate a computed `Literal`.
    JobKind = str
else:
    JobKind = Literal[*(target_class.kind for target_class in TARGET_CLASSES)]
