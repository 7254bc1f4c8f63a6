"""Renders the names of the SLOTWISE_* environment variables."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from chalicelib.wiring.aws_backend import StackConfig
from chalicelib.wiring.config import LocalConfig
from tests.snapshots.type_shapes import format_sections

_SOURCE_DIRECTORY = Path(__file__).parents[2] / "chalicelib"
_VARIABLE_NAME_PATTERN = re.compile(r"\bSLOTWISE_[A-Z_]*[A-Z]\b")


def render_environment_variables() -> str:
    # A settings field is read from its alias if it has one, and otherwise from the prefix and its Python name.
    settings = {
        str(field.validation_alias or model.model_config["env_prefix"] + name).upper()
        for model in (LocalConfig, StackConfig)
        for name, field in model.model_fields.items()
    }
    literals = {name for text in _iterate_string_literals() for name in _VARIABLE_NAME_PATTERN.findall(text)}
    return format_sections({"settings": sorted(settings), "other variables": sorted(literals - settings)})


def _iterate_string_literals() -> Iterator[str]:
    """Yield every string literal of the product that is not a docstring."""
    for path in _SOURCE_DIRECTORY.rglob("*.py"):
        if "SLOTWISE_" in (source := path.read_text(encoding="utf-8")):
            for parent in ast.walk(ast.parse(source)):
                for node in () if isinstance(parent, ast.Expr) else ast.iter_child_nodes(parent):
                    if isinstance(node, ast.Constant) and isinstance(node.value, str):
                        yield node.value
