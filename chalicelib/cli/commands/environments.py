"""The `slotwise environments` commands."""

from typer import Typer

from chalicelib.cli.options.crud_commands import DESCRIPTION_FLAG, CrudCommands
from chalicelib.cli.options.flags import Flag, parse_integer
from chalicelib.cli.options.secrets import prompt_secret, read_env_secret, read_stdin_secret
from chalicelib.cli.rendering.tables import TableColumn

app = Typer()

_COLUMNS = [
    TableColumn("NAME", "name", wraps=True),
    TableColumn("OS USER", "osUser"),
    TableColumn("IMAGE", "image", wraps=True),
    TableColumn(
        "SIZE",
        lambda environment: environment["image"] and f"{environment['cpu'] / 1024:g} vCPU, {environment['memory']} MiB",
        optional=True,
    ),
    TableColumn("SECRETS", "secretNames", wraps=True, optional=True),
    TableColumn("DESCRIPTION", "description", wraps=True, optional=True),
]

CrudCommands(app, "environments", _COLUMNS).add_all(
    Flag("--os-user USER", "osUser", "On one machine: the account that its processes run as."),
    Flag("--image IMAGE", "image", "On AWS: the container image."),
    Flag("--cpu UNITS", "cpu", "On AWS: 1024 is one vCPU.", parse_integer),
    Flag("--memory MIB", "memory", "On AWS: the task's memory.", parse_integer),
    Flag("--role-arn ARN", "roleArn", "On AWS: the task's role."),
    Flag(
        "--secret-prompt NAME...",
        "secrets",
        "Prompt for this secret variable.",
        lambda name: {name: prompt_secret(name)},
    ),
    Flag(
        "--secret-stdin NAME",
        "secrets",
        "Read this secret variable from stdin.",
        lambda name: {name: read_stdin_secret()},
    ),
    Flag(
        "--secret-env NAME...",
        "secrets",
        "Copy this secret from your environment.",
        lambda name: {name: read_env_secret(name)},
    ),
    DESCRIPTION_FLAG,
)
