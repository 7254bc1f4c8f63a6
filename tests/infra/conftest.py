import fcntl
import os
import platform
import sys
from zipfile import ZipFile

import boto3
import pytest
import requests
from moto.server import ThreadedMotoServer

from infra import python_discovery
from infra.archives import Platform
from infra.package import build_package
from infra.template import add_code, load_overlay, run_chalice_package
from tests.infra.resolved_template import ResolvedTemplate


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """The template as `make package` writes it, generated without any download."""
    generated_template, _ = run_chalice_package(tmp_path_factory.mktemp("chalice"))
    add_code(
        generated_template,
        Platform(python_discovery.PythonInterpreter(python_discovery.LAMBDA_PYTHON_VERSION, "")),
        "code.zip",
        "layer.zip",
    )
    return generated_template


@pytest.fixture(scope="session")
def host_platform():
    return Platform(python_discovery.find_interpreter(), "x86_64" if platform.machine() == "x86_64" else "arm64")


@pytest.fixture(scope="session")
def package_directory(host_platform, tmp_path_factory):
    """The unpacked package for this machine, built once for all pytest processes.

    Its libraries are cached in dist/cache.
    """
    if sys.platform != "linux":
        pytest.skip("the package holds Linux wheels")
    base_directory = tmp_path_factory.getbasetemp()
    directory = (base_directory.parent if "PYTEST_XDIST_WORKER" in os.environ else base_directory) / "package"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "layer").exists():
            build_package(host_platform, directory)
            for kind in "code", "layer":
                with ZipFile(next(directory.glob(f"{kind}-*.zip"))) as archive:
                    archive.extractall(directory / kind)
    return directory


@pytest.fixture
def moto_stack():
    """A moto server that has the template's table, queues and bucket."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    stack = MotoStack("http://{}:{}".format(*server.get_host_and_port()))
    try:
        stack.create_resources()
        yield stack
    finally:
        requests.post(f"{stack.url}/moto-api/reset", timeout=10)
        server.stop()


class MotoStack:
    def __init__(self, url):
        self.url = url
        self.stack = ResolvedTemplate(load_overlay())
        self.aws_variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        self.aws_variables["AWS_ENDPOINT_URL"] = url

    def create_client(self, service):
        return boto3.client(service, endpoint_url=self.url)

    def create_resources(self):
        keys = "BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes"
        table = {key: self.stack["Table"][key] for key in keys}
        self.create_client("dynamodb").create_table(TableName=self.stack.resolve_ref("Table"), **table)
        self.create_client("s3").create_bucket(Bucket=self.stack.resolve_ref("Bucket"))
        for queue in self.stack.get_resources("AWS::SQS::Queue"):
            self.create_client("sqs").create_queue(QueueName=self.stack.get_physical_name(queue))
