"""The entry point of the `slotwise` program."""

import atexit
import gc
import io
import sys
from importlib import import_module

from typer import Typer

from chalicelib.cli.errors import CommandError
from chalicelib.cli.rendering.text import escape_unprintable

COMMANDS = {
    "serve": ("server:start_server", "Run Slotwise on this machine."),
    "admin-token": ("server:print_admin_token", 'Print a new token for the user "admin".'),
    "backup": ("backups:create_backup", "Save an installation, with its secrets and files, in one file."),
    "restore": ("backups:restore_backup", "Restore a backup into an empty data directory or stack."),
    "jobs": ("jobs:app", "Create, change, run and pause jobs."),
    "runs": ("runs:app", "List, inspect, cancel and rerun runs."),
    "datasources": ("datasources:app", "Read and download the tables that jobs publish."),
    "apply": ("files:apply_manifest", "Make jobs, connections and grants match a YAML or JSON file."),
    "export": ("files:export_manifest", "Print what you may view as a file for `apply`."),
    "import": ("imports:app", "Import jobs from cron or EventBridge."),
    "backfill": ("backfill:app", "Run a job's past slots."),
    "calendars": ("calendars:app", "Dates and times at which slots are skipped."),
    "preview": ("status:preview_schedule", "Describe a schedule and list its next times."),
    "load": ("load:show_load_forecast", "Show when runs will start, and spread out crowded minutes."),
    "audit": ("audit:show_audit_log", "Read or export the audit log."),
    "users": ("users:app", "Users, service accounts and their tokens."),
    "grants": ("grants:app", "Permissions on folders, connections and environments."),
    "connections": ("connections:app", "URLs and roles, with their secrets, that jobs use."),
    "environments": ("environments:app", "The containers or OS accounts in which scripts run."),
    "webhooks": ("webhooks:app", "URLs that are notified when jobs fail and recover."),
    "deliveries": ("deliveries:app", "Alerts and their delivery states."),
    "settings": ("settings:app", "The installation's settings."),
    "me": ("grants:show_current_user", "Show the current user and their permissions."),
    "folders": ("grants:list_folders", "List the folders that you may view."),
    "health": ("status:check_health", "Check that the server and its store respond."),
}


def build_app(command_name: str | None) -> Typer:
    """Return the Typer app. Only the module of `command_name` is imported, so startup time does not grow with the
    number of commands.
    """
    app = Typer(
        help="Slotwise runs jobs on schedules, and says what ran, what did not and why.",
        epilog="Commands talk to the `slotwise serve` that you run here, or to SLOTWISE_URL with SLOTWISE_TOKEN.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, (reference, summary) in COMMANDS.items():
        module, _, attribute = reference.partition(":")
        command = (
            getattr(import_module(f"chalicelib.cli.commands.{module}"), attribute) if name == command_name else Typer()
        )
        if isinstance(command, Typer):
            app.add_typer(command, name=name, help=summary, short_help=summary, no_args_is_help=True)
        else:
            app.command(name, help=summary)(command)
    return app


def main() -> None:
    # A command's time is mostly imports, which create little garbage. Garbage collection, above all at exit, would add
    # a fifth to it.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(next((argument for argument in sys.argv[1:] if not argument.startswith("-")), None))(
            prog_name="slotwise"
        )
    except CommandError as error:
        sys.exit(f"Error: {escape_unprintable(str(error))}")
