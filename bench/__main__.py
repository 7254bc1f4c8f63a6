"""Runs the benchmark suites in sequence and prints one report.

Exits with 1 if a target is missed or a suite raises an error.
"""

import argparse
import logging
import os
import signal
import sys

from bench import report
from bench.options import parse_count
from bench.suites import (
    apply,
    aws_cost,
    aws_scale,
    burst,
    data_flows,
    data_imports,
    group_steps,
    import_time,
    interface_latency,
    isolation,
    large_dataset,
    mixed_burst,
    scalability,
    single_job,
    task_burst,
)

SUITES = {
    "large": large_dataset,
    "burst": burst,
    "mixed": mixed_burst,
    "growth": scalability,
    "isolation": isolation,
    "task-burst": task_burst,
    "interfaces": interface_latency,
    "lone": single_job,
    "group-steps": group_steps,
    "cost": aws_cost,
    "scale": aws_scale,
    "apply": apply,
    "imports": import_time,
    "data-import": data_imports,
    "data-flow": data_flows,
}
"""A suite is a module with `add_options(group)` and `run_suite(options)`, which yields `report.Section`s."""

OFFLINE_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}

log = logging.getLogger("bench")


def main() -> int:
    options = _parse_options()
    _isolate_environment()
    # KeyboardInterrupt runs the cleanup that stops the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    result = report.BenchReport()
    for name in options.parts or SUITES:
        try:
            for section in SUITES[name].run_suite(options):
                result.sections.append(section)
        except Exception as error:
            log.exception("Benchmark suite %s failed", name)
            result.broken[name] = f"{type(error).__name__}: {error}"
    if options.json:
        print(result.to_json())
    else:
        result.print_text()
    return 0 if result.has_passed else 1


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="NAME", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--rounds", type=parse_count, default=3, metavar="N", help="of each burst; default: %(default)s"
    )
    for name, suite in SUITES.items():
        suite.add_options(parser.add_argument_group(name, suite.__doc__))
    options = parser.parse_intermixed_args()
    if unknown_names := [name for name in options.parts if name not in SUITES]:
        parser.error(f"NAME: {unknown_names[0]!r} is not a suite; use {', '.join(SUITES)}")
    return options


def _isolate_environment() -> None:
    """Replace the environment variables through which this process or its children could reach a real AWS account or
    installation.
    """
    for name in [name for name in os.environ if name.startswith(("SLOTWISE_", "AWS_", "XDG_"))]:
        del os.environ[name]
    os.environ.update(OFFLINE_ENVIRONMENT)


if __name__ == "__main__":
    sys.exit(main())
