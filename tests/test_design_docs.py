"""The engineers' pages name only files, identifiers and tests that exist."""

import re
from functools import cache
from pathlib import Path

import pytest

from tests.simulation.test_mutations import CASES

ROOT = Path(__file__).parents[1]
PAGES = ["docs/design.md", "docs/reliability.md", "CONTRIBUTING.md"]

PATH_PATTERN = re.compile(r"[\w.][\w./-]*(/[\w.-]*|\.(py|js|md|toml|txt|json|yaml))")
NAME_PATTERN = re.compile(r"[A-Za-z_][\w.-]*")
DEFINITION_PATTERN = re.compile(
    r"""
    ^[ ]*(?:async[ ]|export[ ])?(?:def|class|type|const)[ ](\w+)  # A function, class, type or JavaScript constant.
    | ^[ ]*(\w+)(?::[ ]|[ ]=[ ])  # A constant or field.
    | "([\w.-]+)"  # A stored key or value.
    """,
    re.MULTILINE | re.VERBOSE,
)
EXTERNAL_NAMES = {"None", "Field", "lane", "position"}
"""Names from Python, pydantic and SQL text, which `DEFINITION_PATTERN` does not find."""


def list_code_spans(page):
    prose = re.sub(r"```.*?```", "", (ROOT / page).read_text(), flags=re.DOTALL)
    return set(re.findall(r"`([^`]+)`", prose))


@cache
def find_defined_names():
    paths = [*ROOT.glob("chalicelib/**/*.py"), *ROOT.glob("chalicelib/**/*.js"), *ROOT.glob("tests/*/**/*.py")]
    return EXTERNAL_NAMES | {
        "".join(groups) for path in paths for groups in DEFINITION_PATTERN.findall(path.read_text())
    }


def is_defined(name):
    return name in find_defined_names() or find_defined_names().issuperset(name.split("."))


@pytest.mark.parametrize("page", PAGES)
def test_documented_paths_exist(page):
    paths = set(filter(PATH_PATTERN.fullmatch, list_code_spans(page)))
    assert paths
    assert {path for path in paths if not ((ROOT / path).exists() or (ROOT / "chalicelib" / path).exists())} == set()


@pytest.mark.parametrize("page", PAGES)
def test_documented_names_are_defined(page):
    names = {
        span for span in list_code_spans(page) if NAME_PATTERN.fullmatch(span) and not PATH_PATTERN.fullmatch(span)
    }
    assert names
    assert {name for name in names if not is_defined(name)} == set()


def test_every_mutation_has_a_documented_invariant():
    assert {mutation.__name__ for mutation, *_ in CASES} <= list_code_spans("docs/design.md")
