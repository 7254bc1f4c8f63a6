"""The flags of each target kind. A flag that several kinds share is applied to the target that the job has."""

import csv
from pathlib import Path

from chalicelib.cli.errors import CommandError
from chalicelib.cli.options.flags import Flag, build_pair_parser, merge_documents, parse_integer, parse_json_value
from chalicelib.cli.options.input_files import read_text
from chalicelib.cli.rendering.text import Document
from chalicelib.domain.targets.script_source import normalize_source, parse_shebang

NO_TARGET_MESSAGE = "Say what the job does: --url, --command, --query, --sql, --node, --to, --service or --step."
_SHARED_TARGET_KEY = "*Target"
_LANGUAGE_BY_SUFFIX = {".py": "python", ".r": "r", ".sh": "shell"}
_SHELL_SUFFIXES = {".bash", ".ksh", ".zsh"}
_JOB_NODE_FIELDS = {"refresh": "refresh", "run-flow": "runFlow", "run-script": "runScript"}


def _read_code_file(name: str) -> Document:
    """Return the `code` of the file `name`, and its `language` if the suffix or a `#!` line determines one."""
    code, suffix = normalize_source(read_text(name)), Path(name).suffix.lower()
    if "\n" not in code:  # With CR line endings, a leading comment would extend over the whole file.
        code = code.replace("\r", "\n")
    if suffix in _SHELL_SUFFIXES and not parse_shebang(code):
        code = f"#!/usr/bin/env {suffix[1:]}\n{code}"
    language = _LANGUAGE_BY_SUFFIX.get(suffix) or _infer_language(code)
    return {"code": code} | ({"language": language} if language else {})


def _infer_language(code: str) -> str | None:
    """Return the language that the `#!` line of `code` implies, or None if it has no such line."""
    if not (interpreter := " ".join(parse_shebang(code))):
        return None
    return "python" if "python" in interpreter else "r" if "Rscript" in interpreter else "shell"


def _parse_publish_path(path: str) -> Document:
    folder, separator, name = path.rpartition("/")
    return {"name": name, "folder": folder if separator else None}


def _parse_node(text: str) -> Document:
    kind, _, argument = text.partition(":")
    name, _, value = argument.partition("=")
    if kind in _JOB_NODE_FIELDS and argument:
        return {_JOB_NODE_FIELDS[kind]: argument}
    if kind in ("sql", "sql-file") and name and value:
        return {"name": name, "sql": value if kind == "sql" else read_text(value)}
    if kind == "output" and name:
        return {"output": name, "publish": _parse_publish_path(value or name)}
    raise ValueError(
        f"{text!r} is not a node; write sql:NAME=QUERY, sql-file:NAME=FILE, output:NAME[=DATASOURCE], "
        "refresh:JOB, run-flow:JOB or run-script:JOB"
    )


def _parse_step(text: str) -> list[Document]:
    names = [name.strip() for line in csv.reader(text.splitlines(), skipinitialspace=True) for name in line]
    return [{"job": name} for name in names]


TARGET_FLAGS = [
    Flag("--url URL", "httpTarget.url", "HTTP: the URL to call."),
    Flag("--method -X METHOD", "httpTarget.method", "HTTP: POST by default."),
    Flag(
        "--header -H NAME:VALUE...",
        "httpTarget.headers",
        "HTTP: a header to send; may be repeated.",
        build_pair_parser(":"),
    ),
    Flag("--body TEXT", "httpTarget.body", "HTTP: the body to send."),
    Flag("--body-file FILE", "httpTarget.body", "HTTP: read the body from a file; - is stdin.", read_text),
    Flag("--environment NAME", "scriptTarget.environment", "Script: the environment, such as local."),
    Flag("--command LINE", "scriptTarget.command", "Script: one line for the shell."),
    Flag("--code TEXT", "scriptTarget.code", "Script: the code, in --language."),
    Flag(
        "--code-file FILE",
        "scriptTarget",
        "Script: a .py, .R, .sh or .bash file, or any with a #! line.",
        _read_code_file,
    ),
    Flag("--language NAME", "scriptTarget.language", "Script: python, r or shell.", str.lower),
    Flag("--env -e NAME=VALUE...", "scriptTarget.env", "Script: a variable; may be repeated.", build_pair_parser("=")),
    Flag(
        "--use-account-home/--no-use-account-home",
        "scriptTarget.useAccountHome",
        "Script: run in the account's home directory.",
    ),
    Flag(
        "--wait-for-background/--no-wait-for-background",
        "scriptTarget.waitForBackground",
        "Script: let background processes finish.",
    ),
    Flag("--query SQL", "datasourceTarget.query", "Import: the query whose rows become the datasource."),
    Flag("--query-file FILE", "datasourceTarget.query", "Import: read the query from a file.", read_text),
    Flag("--sql SQL", "sqlScriptTarget.sql", "SQL script: the statements."),
    Flag("--sql-file FILE", "sqlScriptTarget.sql", "SQL script: read the statements from a file.", read_text),
    Flag(
        "--publish [FOLDER/]NAME",
        "sqlScriptTarget.publish",
        "SQL script: publish the last result.",
        _parse_publish_path,
    ),
    Flag("--transaction/--no-transaction", "sqlScriptTarget.transaction", "SQL script: one transaction, the default."),
    Flag("--source DATASOURCE...", "flowTarget.sources", "Flow: a datasource to read. Give the whole list."),
    Flag(
        "--node NODE...",
        "flowTarget.nodes",
        "Flow: sql:NAME=QUERY, sql-file:NAME=FILE, output:NAME[=[FOLDER/]DATASOURCE], refresh:JOB, run-flow:JOB or "
        "run-script:JOB. Give them all, in order.",
        _parse_node,
        is_list=True,
    ),
    Flag(
        "--sample-rows N", "flowTarget.sampleRows", "Flow: the rows of each source in a development run.", parse_integer
    ),
    Flag("--to EMAIL...", "emailTarget.to", "Mail: a recipient. Give the whole list."),
    Flag("--cc EMAIL...", "emailTarget.cc", "Mail: a CC recipient. Give the whole list."),
    Flag("--subject TEXT", "emailTarget.subject", "Mail: the subject."),
    Flag("--text TEXT", "emailTarget.text", "Mail: the text."),
    Flag("--text-file FILE", "emailTarget.text", "Mail: read the text from a file.", read_text),
    Flag("--attach DATASOURCE...", "emailTarget.attach", "Mail: a datasource to attach as CSV. Give the whole list."),
    Flag("--service NAME", "awsTarget.service", "AWS: as the SDK names it, such as sqs."),
    Flag("--action NAME", "awsTarget.action", "AWS: such as SendMessage."),
    Flag("--parameters JSON", "awsTarget.parameters", "AWS: the call's parameters.", parse_json_value),
    Flag("--region NAME", "awsTarget.region", "AWS: Slotwise's own by default."),
    Flag("--step JOB,JOB...", "flowGroupTarget.steps", "Group: jobs to run in parallel. Give every step.", _parse_step),
    Flag("--connection NAME", f"{_SHARED_TARGET_KEY}.connection", "The connection of an HTTP, SQL, mail or AWS job."),
    Flag(
        "--engine NAME", f"{_SHARED_TARGET_KEY}.engine", "Where data work runs: worker, the default, or an environment."
    ),
]


def resolve_target_fields(fields: Document, job: Document | None = None) -> Document:
    """Return `fields` with the values of shared flags moved into the target that `fields`, or else `job`, defines."""
    specific_fields = {name: value for name, value in fields.items() if name != _SHARED_TARGET_KEY}
    requested_keys, existing_keys = get_target_keys(specific_fields), get_target_keys(job or {})
    if len(requested_keys) > 1:
        raise CommandError(
            f"A job has one target, but these fields make {' and '.join(requested_keys)}; leave one kind out."
        )
    if job and requested_keys not in ([], existing_keys):
        raise CommandError(
            f"{job['name']} is of the kind {job['kind']}, which takes no {requested_keys[0]}; create another job."
        )
    if _SHARED_TARGET_KEY not in fields:
        return specific_fields
    if not (requested_keys or existing_keys):
        raise CommandError(NO_TARGET_MESSAGE)
    return dict(merge_documents(specific_fields, {(requested_keys or existing_keys)[0]: fields[_SHARED_TARGET_KEY]}))


def get_target_keys(document: Document) -> list[str]:
    return [name for name, value in document.items() if name.endswith("Target") and value is not None]
