"""Measures the import time of the packaged Lambda handlers, as in a cold start."""

import json
import logging
import platform
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from zipfile import ZipFile

from bench.options import parse_count
from bench.report import BenchTarget, Section
from infra import python_discovery
from infra.archives import Platform
from infra.package import TEMPLATE_FILE, build_package

log = logging.getLogger(__name__)

_FUNCTIONS = {"tick": "Tick", "call worker": "Worker", "API": "APIHandler"}
_HANDLERS_WITH_TARGET = "tick", "call worker"

_IMPORT_SCRIPT = """
import sys, time
sys.path.insert(0, sys.argv[1])
began, used = time.perf_counter(), time.process_time()
__import__(sys.argv[2])
print((time.perf_counter() - began) * 1000, (time.process_time() - used) * 1000)
"""


def add_options(group) -> None:
    group.add_argument(
        "--imports", type=parse_count, default=7, metavar="N", help="of each handler; default: %(default)s"
    )


def run_suite(options: Namespace) -> Iterator[Section]:
    python = python_discovery.find_interpreter()
    log.info("imports: packaging for this machine, then %d imports of each handler", options.imports)
    with tempfile.TemporaryDirectory() as directory:
        output_directory, code_directory = Path(directory, "out"), Path(directory, "code")
        with redirect_stdout(sys.stderr):
            build_package(Platform(python, "x86_64" if platform.machine() == "x86_64" else "arm64"), output_directory)
        with ZipFile(next(output_directory.glob("code-*.zip"))) as zip_file:
            zip_file.extractall(code_directory)
        resources = json.loads((output_directory / TEMPLATE_FILE).read_text())["Resources"]
        columns = {}
        for name, function in _FUNCTIONS.items():
            module = resources[function]["Properties"]["Handler"].rpartition(".")[0]
            command = [python.executable, "-I", "-S", "-B", "-c", _IMPORT_SCRIPT, code_directory, module]
            samples = [map(float, subprocess.check_output(command).split()) for _ in range(options.imports)]
            elapsed_ms, cpu_ms = zip(*samples, strict=True)
            columns[name] = {
                "median ms": statistics.median(elapsed_ms),
                "min ms": min(elapsed_ms),
                "median CPU ms": statistics.median(cpu_ms),
            }
    yield Section(
        f"imports: the handlers from the unpacked zip, on Python {python.version}",
        columns,
        [
            BenchTarget(f"import of the {name}, median ms", columns[name]["median ms"], "under", 500)
            for name in _HANDLERS_WITH_TARGET
        ],
        "A new process each time, with the files in the page cache. Making the AWS clients comes on top. "
        "A Python built without optimisation, as pyenv's are, is slower; LAMBDA_PYTHON names another.",
    )
