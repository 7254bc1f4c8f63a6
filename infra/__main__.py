"""Packages Slotwise for AWS, or packages and deploys it."""

import argparse
import sys

from infra import options, python_discovery
from infra.archives import Platform
from infra.deploy import deploy_stack
from infra.errors import DeploymentError
from infra.package import OUTPUT_DIRECTORY, build_package
from infra.template import load_overlay


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m infra", description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    subparsers.add_parser("package", help="write dist/aws; needs no credentials")
    deploy_parser = subparsers.add_parser("deploy", help="package, then create or update a stack")
    deploy_parser.add_argument("stack")
    deploy_parser.add_argument("options", nargs="*", metavar="Name=value", help="docs/aws.md lists them")
    arguments = parser.parse_args()
    if arguments.command == "package":
        build_package(Platform(python_discovery.find_interpreter()))
        return
    options.validate_stack_name(arguments.stack)
    overrides = options.parse_overrides(arguments.options, load_overlay()["Parameters"])
    build_package(Platform(python_discovery.find_interpreter()))
    deploy_stack(OUTPUT_DIRECTORY, arguments.stack, overrides)


if __name__ == "__main__":
    try:
        main()
    except DeploymentError as failure:
        sys.exit(f"Error: {failure}")
    except KeyboardInterrupt:
        sys.exit("Stopped. A change that CloudFormation has begun goes on; deploy again to follow it.")
