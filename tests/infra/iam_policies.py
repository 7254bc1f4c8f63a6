"""Checks the requests that `tests.support.aws_mock` records against the IAM roles of the template.

The actions that each request requires come from AWS's Service Authorization Reference. An unknown request or condition
fails the test.
"""

import base64
import json
import re
import threading
from contextlib import ExitStack, contextmanager
from email import message_from_bytes
from email.utils import parseaddr
from fnmatch import fnmatchcase
from functools import cache
from itertools import product
from typing import NamedTuple
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote

from chalicelib.api.app import ThreadSafeChalice
from chalicelib.aws.s3 import S3BlobStore
from chalicelib.wiring import data_lambda, lambdas
from tests.infra.resolved_template import ACCOUNT, REGION, ResolvedTemplate

ROLES = "TickRole", "WorkerRole", "ApiRole", "DataRole"


class IamAction(NamedTuple):
    action: str
    resource: str
    context: tuple = ()


def build_arn(service, resource):
    return f"arn:aws:{service}:{REGION}:{ACCOUNT}:{resource}"


def to_list(value):
    return value if isinstance(value, list) else [value]


def find_allowing_statements(statements, required):
    """Return the `statements` that allow the action `required`, or an empty list if any statement denies it."""
    matches = [statement for statement in statements if _matches_statement(statement, required)]
    return [] if any(statement["Effect"] == "Deny" for statement in matches) else matches


def _matches_statement(statement, required):
    assert statement.keys() <= {"Sid", "Effect", "Action", "Resource", "Condition"}
    return (
        any(fnmatchcase(required.action, pattern) for pattern in to_list(statement["Action"]))
        and any(fnmatchcase(required.resource, pattern) for pattern in to_list(statement["Resource"]))
        and all(
            {"StringEquals": str.__eq__, "ArnEquals": fnmatchcase}[operator](
                dict(required.context).get(key, ""), expected
            )
            for operator, conditions in statement.get("Condition", {}).items()
            for key, expected in conditions.items()
        )
    )


class IamRecorder:
    """Attributes each AWS request to the role of the innermost running handler.

    Other requests come from the test and are ignored.
    """

    def __init__(self, stack):
        self._stack = stack
        self._active_roles = []
        self._requests = []

    @contextmanager
    def patch_handlers(self, aws):
        entry_points = {
            "TickRole": (lambdas, "run_tick"),
            "WorkerRole": (lambdas, "process_sqs_event"),
            "ApiRole": (ThreadSafeChalice, "__call__"),
            "DataRole": (data_lambda, "handle"),
        }
        original_presign = S3BlobStore.presign_url

        def record_and_presign(blobs, method, key, *arguments, **parameters):
            """Record the request under the signer's role, because a presigned URL has the signer's permissions."""
            self._record_request((blobs.bucket, f"{method.removesuffix('_object').upper()} /{key}", {}))
            return original_presign(blobs, method, key, *arguments, **parameters)

        aws.listeners.append(self._record_request)
        with patch.object(S3BlobStore, "presign_url", record_and_presign), ExitStack() as patches:
            for role, (owner, name) in entry_points.items():
                patches.enter_context(patch.object(owner, name, self.use_role(role)(getattr(owner, name))))
            yield self

    @contextmanager
    def use_role(self, role):
        self._active_roles.append(entry := (threading.current_thread(), role, object()))
        try:
            yield
        finally:
            self._active_roles.remove(entry)

    def get_required_actions(self):
        return {
            (role, required)
            for role, (service, operation, parameters) in self._requests
            for required in (
                _list_s3_actions if service == self._stack.resolve_ref("Bucket") else _ACTION_LISTERS[service]
            )(service, operation, parameters)
        }

    def find_denied_actions(self):
        return {
            (role, required)
            for role, required in self.get_required_actions()
            if not find_allowing_statements(_get_statements(self._stack, role), required)
        }

    def find_unused_grants(self):
        """Return each (role, Sid, action, resource) that is allowed but never required, except grants that the Lambda
        service itself uses.
        """
        required_actions = self.get_required_actions()
        return {
            (role, statement["Sid"], action, resource)
            for role in ROLES
            for statement in _get_statements(self._stack, role)
            if statement["Effect"] == "Allow" and not statement["Sid"].startswith("Lambda")
            for action, resource in product(to_list(statement["Action"]), to_list(statement["Resource"]))
            for single_grant in [statement | {"Action": action, "Resource": resource}]
            if not any(
                requesting_role == role and _matches_statement(single_grant, required)
                for requesting_role, required in required_actions
            )
        }

    def _record_request(self, request):
        thread, active_roles = threading.current_thread(), self._active_roles[:]
        roles = [role for owner, role, _ in active_roles if owner is thread]
        if not roles and thread is not threading.main_thread():  # A thread pool worker runs on behalf of a handler.
            roles = [role for _, role, _ in active_roles]
        if roles:
            self._requests.append((roles[-1], request))


_get_statements = cache(ResolvedTemplate.get_statements)


def _list_dynamodb_actions(_, operation, parameters):
    if operation == "TransactWriteItems":
        actions = [pair for item in parameters["TransactItems"] for pair in item.items()]
        return [required for kind, action in actions for required in _list_dynamodb_actions(_, f"{kind}Item", action)]
    index = f"/index/{parameters['IndexName']}" if "IndexName" in parameters else ""
    tables = parameters.get("RequestItems") or [parameters["TableName"]]
    return [IamAction(f"dynamodb:{operation}", build_arn("dynamodb", f"table/{table}{index}")) for table in tables]


def _list_sqs_actions(_, operation, parameters):
    return [
        IamAction(f"sqs:{operation.removesuffix('Batch')}", build_arn("sqs", parameters["QueueUrl"].rpartition("/")[2]))
    ]


def _list_ssm_actions(_, operation, parameters):
    return [IamAction(f"ssm:{operation}", build_arn("ssm", f"parameter{parameters['Name']}"))]


def _list_logs_actions(_, operation, parameters):
    stream = f"log-group:{parameters['logGroupName']}:log-stream:{parameters['logStreamName']}"
    return [IamAction(f"logs:{operation}", build_arn("logs", stream))]


def _list_sts_actions(_, __, parameters):
    body = parameters["body"]
    form = dict(parse_qsl(body.decode() if isinstance(body, bytes) else body))
    assert not any(name.startswith(("Tags", "SourceIdentity")) for name in form), "these need actions of their own"
    return [IamAction(f"sts:{form['Action']}", form["RoleArn"])]


def _list_ses_actions(_, operation, parameters):
    assert operation == "POST /v2/email/outbound-emails"
    message = message_from_bytes(base64.b64decode(json.loads(parameters["body"])["Content"]["Raw"]["Data"]))
    sender = parseaddr(message["From"])[1]
    # The reference lists SendEmail, but user reports show that a raw message can be authorized as SendRawEmail.
    actions = "ses:SendEmail", "ses:SendRawEmail"
    resources = f"identity/{sender}", "configuration-set/default"  # An identity can have a default configuration set.
    context = (("ses:FromAddress", sender),)
    return [IamAction(action, build_arn("ses", resource), context) for action, resource in product(actions, resources)]


def _list_ecs_actions(_, operation, parameters):
    action = f"ecs:{operation}"
    cluster_context = (("ecs:cluster", build_arn("ecs", f"cluster/{parameters.get('cluster')}")),)
    assert "tags" not in parameters, "they need an action of their own"
    match operation:
        case "RegisterTaskDefinition":
            roles = [parameters[name] for name in ("executionRoleArn", "taskRoleArn") if name in parameters]
            pass_role_actions = [
                IamAction("iam:PassRole", role, (("iam:PassedToService", "ecs-tasks.amazonaws.com"),)) for role in roles
            ]
            return [
                IamAction(action, build_arn("ecs", f"task-definition/{parameters['family']}:*")),
                *pass_role_actions,
            ]
        case "RunTask":
            return [IamAction(action, parameters["taskDefinition"], cluster_context)]
        case "DescribeTasks" | "StopTask":
            return [
                IamAction(action, task, cluster_context) for task in parameters.get("tasks") or [parameters["task"]]
            ]
    assert operation in ("DescribeTaskDefinition", "ListTasks")
    return [IamAction(action, "*", cluster_context)]


def _list_s3_actions(bucket, operation, parameters):
    method, _, path = operation.partition(" ")
    bucket = f"arn:aws:s3:::{bucket}"
    if (method, path) == ("POST", "/"):
        keys = re.findall("<Key>(.*?)</Key>", parameters["body"].decode())
        return [IamAction("s3:DeleteObject", f"{bucket}/{key}") for key in keys]
    assert path != "/"
    # Objects are deleted only in batches, so a DELETE aborts an upload. Any read may be of a missing key, which
    # requires ListBucket.
    action = {"GET": "Get", "HEAD": "Get", "PUT": "Put", "POST": "Put", "DELETE": None}[method]
    required = IamAction(f"s3:{action}Object" if action else "s3:AbortMultipartUpload", bucket + unquote(path))
    return [required, IamAction("s3:ListBucket", bucket)] if action == "Get" else [required]


_ACTION_LISTERS = {
    "dynamodb": _list_dynamodb_actions,
    "sqs": _list_sqs_actions,
    "ssm": _list_ssm_actions,
    "logs": _list_logs_actions,
    "sts": _list_sts_actions,
    "email": _list_ses_actions,
    "ecs": _list_ecs_actions,
}
