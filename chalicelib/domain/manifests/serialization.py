"""Writes YAML that both Slotwise and other tools parse back into the same values."""

from typing import Any

import yaml

from chalicelib.domain.common.number_literals import get_literal
from chalicelib.domain.manifests.type_coercion import JSON_NUMBER_PATTERN


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_string(dumper: _Dumper, text: str) -> yaml.Node:
    if literal := get_literal(text):
        # The tag that the resolver would infer keeps the scalar plain: to PyYAML `1e3` is a string and `10.50` a float.
        return dumper.represent_scalar(dumper.resolve(yaml.ScalarNode, literal, (True, False)), literal)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, _select_scalar_style(text))


def _select_scalar_style(text: str) -> str | None:
    # These would parse as indentation or line breaks.
    if text.startswith("\xa0") or "\u2028" in text or "\u2029" in text:
        return '"'
    # PyYAML would leave `1e3` and `tRue` unquoted, because they are strings in its own dialect.
    return (
        "|" if "\n" in text else "'" if JSON_NUMBER_PATTERN.match(text) or text.lower() in {"true", "false"} else None
    )


_Dumper.add_representer(str, _represent_string)


def dump_yaml(value: Any) -> str:
    text = yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)
    return text.removesuffix("...\n") if text.endswith("\n...\n") else text  # Callers may append to the document.
