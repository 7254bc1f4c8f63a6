"""Builds the CloudFormation template: the output of `chalice package` for `app.py`, merged with the files in
`template/`.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from chalice.package import YAMLTemplateSerializer

from chalicelib.aws.dynamodb import schema
from infra import dashboard
from infra.archives import Platform
from infra.errors import run_command

Template = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
KEY_PREFIX = "slotwise/"
"""The prefix of Slotwise's object keys in the code bucket."""

_FUNCTIONS = "Tick", "Worker", "DataWorker", "APIHandler"


def load_overlay() -> Template:
    template: Template = {}
    for file in sorted((ROOT / "infra/template").glob("*.yaml")):
        for section, content in YAMLTemplateSerializer().load_template(file.read_text(), file.name).items():
            template[section] = template.get(section, {}) | content if isinstance(content, dict) else content
    resources = template["Resources"]
    alarms = [name for name, resource in resources.items() if resource.get("Type") == "AWS::CloudWatch::Alarm"]
    resources["Dashboard"]["Properties"]["DashboardBody"] = dashboard.build_body(alarms)
    _define_table(resources["Table"]["Properties"])
    return template


def _define_table(properties: dict[str, Any]) -> None:
    warm_throughput = {"WarmThroughput": properties["WarmThroughput"]}
    properties |= schema.TABLE_DEFINITION | {
        "GlobalSecondaryIndexes": [
            index | warm_throughput for index in schema.TABLE_DEFINITION["GlobalSecondaryIndexes"]
        ],
        "TimeToLiveSpecification": schema.TIME_TO_LIVE,
    }


def run_chalice_package(temporary_directory: Path) -> tuple[Template, Path]:
    """Return the merged template, and a directory that contains the code of Slotwise and Chalice."""
    project_directory, output_directory, code_directory = (
        temporary_directory / "project",
        temporary_directory / "out",
        temporary_directory / "code",
    )
    # Copy the project without requirements.txt, so that Chalice fetches no libraries.
    for name in "chalicelib", ".chalice":
        shutil.copytree(
            ROOT / name, project_directory / name, ignore=shutil.ignore_patterns("__pycache__", "deployments", ".*")
        )
    shutil.copy(ROOT / "app.py", project_directory)
    (project_directory / "overlay.json").write_text(json.dumps(load_overlay()))
    # Chalice requires a region, although the template does not depend on it.
    env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    env |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
    chalice_command = sys.executable, "-B", "-c", "import sys, chalice.cli; sys.exit(chalice.cli.main())"
    run_command(
        "run `chalice package`",
        *chalice_command,
        "package",
        "--merge-template",
        "overlay.json",
        output_directory,
        cwd=project_directory,
        env=env,
    )
    with ZipFile(output_directory / "deployment.zip") as zip_file:
        zip_file.extractall(code_directory)
    return json.loads((output_directory / "sam.json").read_text()), code_directory


def add_code(template: Template, platform: Platform, code_file_name: str, layer_file_name: str) -> None:
    resources, bucket = template["Resources"], {"Ref": "CodeBucket"}
    runtime, architectures = f"python{platform.python.version}", [platform.architecture]
    for name in _FUNCTIONS:
        resources[name]["Properties"] |= {
            "CodeUri": {"Bucket": bucket, "Key": KEY_PREFIX + code_file_name},
            "Runtime": runtime,
            "Architectures": architectures,
        }
    resources["DataLayer"]["Properties"] |= {
        "Content": {"S3Bucket": bucket, "S3Key": KEY_PREFIX + layer_file_name},
        "CompatibleRuntimes": [runtime],
        "CompatibleArchitectures": architectures,
    }
