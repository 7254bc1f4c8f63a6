"""Parses YAML or JSON into a tree that records line numbers and leaves unquoted scalars untyped.

The tree is built from libyaml's events, which is several times faster than PyYAML's loaders and can stop at a limit.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

import yaml

from chalicelib.domain.common.json_documents import MAX_NESTING_DEPTH, MAX_UPLOAD_BYTES

_MAX_VALUE_COUNT = 1_000_000
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}
_JSON_ONLY_PATTERN = re.compile(
    r"\\\\|\\ud[89ab]..\\ud[c-f]..|[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]", re.IGNORECASE
)
_JSON_START_PATTERN = re.compile(r"\s*(\{|/[/*])")
_JSON_COMMENT_PATTERN = re.compile(r"(^|[\s\d]|^(true|false|null))/[/*]")
_HINTS = {
    r"^(<{7}|={7}|>{7})": "has the mark of a merge conflict; keep one side, and remove the marks",
    r"^\ufeff": "has a byte order mark, as where two files were joined; remove it",
    r"^ *\t|^ *-\t": "has a tab in its indentation; use spaces",
    r"^ *(```|//)": "has a Markdown fence or a `//` comment; remove it",
    r"(:|^ *-) +(\*[/ ]|[@%`])": "has a value that begins with a mark of YAML's own; put the value in quotes",
    r"^[ \w-]*:?\xa0": "has a no-break space where YAML needs a plain one; replace it",
    r"^[^'\"]*(:\s+\{\{|[{,].*\$\{)": "has braces outside quotes; put the value in quotes",
}


class ManifestSyntaxError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class PlainScalar(str):
    """A scalar that was written without quotes."""

    __slots__ = ()


class YamlMap(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str, int]


class YamlList(list[Any]):
    __slots__ = ("lines",)
    lines: list[int]


def parse_manifest(text: str) -> Any:
    text = _convert_json_to_yaml(text.removeprefix("\ufeff"))
    if control_character := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]", text):
        problem = f"has the control character U+{ord(control_character[0]):04X}; remove it, or save the file as UTF-8"
        raise ManifestSyntaxError(text.count("\n", 0, control_character.start()) + 1, problem)
    try:
        return _TreeBuilder(text).build_document()
    except yaml.MarkedYAMLError as error:
        raise _translate_yaml_error(error, text.splitlines()) from None
    except yaml.YAMLError:
        raise ManifestSyntaxError(1, "has a character that YAML forbids; save the file as UTF-8") from None


def find_line_number(tree: Any, path: Sequence[str], line: int) -> int:
    """Return the line of the deepest element of `path` that exists in `tree`, or `line` if none does."""
    for segment in path:
        if isinstance(tree, YamlMap) and segment in tree:
            tree, line = tree[segment], tree.lines[segment]
        elif isinstance(tree, YamlList) and segment.isdecimal() and int(segment) < len(tree):
            tree, line = tree[int(segment)], tree.lines[int(segment)]
    return line


def _convert_json_to_yaml(text: str) -> str:
    """Rewrite valid JSON as YAML. The two differ only in tabs, escaped surrogate pairs and a few unescaped
    characters.
    """

    def escape_character(match: re.Match[str]) -> str:
        character = json.loads(f'"{match[0]}"')
        return f"\\U{ord(character):08x}"

    try:
        json.loads(text)
        return _JSON_ONLY_PATTERN.sub(escape_character, text.replace("\t", " "))
    except ValueError, RecursionError:
        return text


def _translate_yaml_error(error: yaml.MarkedYAMLError, lines: list[str]) -> ManifestSyntaxError:
    line_number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    # The parser often reports an invalid line only one or two lines later.
    for candidate_line in range(line_number, max(line_number - 3, 0), -1):
        if hint := next(
            (hint for pattern, hint in _HINTS.items() if re.search(pattern, lines[candidate_line - 1])), None
        ):
            return ManifestSyntaxError(candidate_line, hint)
    context = (
        f" {error.context} from line {error.context_mark.line + 1}" if error.context and error.context_mark else ""
    )
    return ManifestSyntaxError(
        line_number, f"is not YAML or JSON: {error.problem}{context}; check indentation and quotes"
    )


class _TreeBuilder:
    def __init__(self, text: str) -> None:
        self._read_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._value_count = self._character_count = 0
        self._is_json = bool(_JSON_START_PATTERN.match(text))

    def build_document(self) -> Any:
        self._read_event()
        tree = None
        while type(self._read_event()) is yaml.DocumentStartEvent:
            event = self._read_event()
            if (value := self._read_value(event, MAX_NESTING_DEPTH)) and tree:
                raise _create_error(event, "begins a second document; remove the `---`, and join the lists")
            tree = tree or value
            self._read_event()
        return tree

    def _read_value(self, event: Any, remaining_depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._resolve_alias(event)
        if event.tag and event.tag not in _TEXT_TAGS:
            raise _create_error(event, f"has the tag {event.tag[:60]!r}; remove it, or put the value in quotes")
        value_count, character_count = self._value_count, self._character_count
        self._value_count += 1
        if kind is yaml.ScalarEvent:
            self._character_count += len(event.value)
            value: Any = self._read_scalar(event)
        elif not remaining_depth:
            raise _create_error(event, f"is nested too deeply; use at most {MAX_NESTING_DEPTH} levels")
        else:
            value = (
                self._read_map(remaining_depth - 1)
                if kind is yaml.MappingStartEvent
                else self._read_list(remaining_depth - 1)
            )
        if event.anchor:
            self._anchors[event.anchor] = (
                value,
                self._value_count - value_count,
                self._character_count - character_count,
            )
        if self._value_count > _MAX_VALUE_COUNT:
            raise _create_error(event, f"takes the file past {_MAX_VALUE_COUNT:,} values; split it")
        return value

    def _read_scalar(self, event: Any) -> str:
        text: str = event.value
        if event.style or event.tag:
            return text
        # YAML has no such comments, and would read `3 // retries` as one string.
        if self._is_json and _JSON_COMMENT_PATTERN.search(text):
            raise _create_error(event, "has a `//` or `/*` comment, which JSON does not allow; remove it")
        return PlainScalar(text)

    def _resolve_alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise _create_error(
                event, f"names no anchor above it; define &{event.anchor[:60]}, or put the value in quotes"
            )
        value, value_count, character_count = self._anchors[event.anchor]
        self._value_count += value_count
        self._character_count += character_count
        if self._value_count > _MAX_VALUE_COUNT or self._character_count > MAX_UPLOAD_BYTES:
            raise _create_error(event, "has an alias that makes the file too large once it is written out; repeat less")
        return value

    def _read_list(self, remaining_depth: int) -> YamlList:
        items = YamlList()
        items.lines = []
        while type(event := self._read_event()) is not yaml.SequenceEndEvent:
            items.lines.append(_get_line_number(event))
            items.append(self._read_value(event, remaining_depth))
        return items

    def _read_map(self, remaining_depth: int) -> YamlMap:
        fields = YamlMap()
        lines = fields.lines = {}
        merged: list[YamlMap] = []
        while type(event := self._read_event()) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise _create_error(
                    event, "has braces or brackets where a field's name belongs; put the value in quotes"
                )
            if (key := event.value) in lines:
                raise _create_error(event, f"repeats {key[:60]!r} from line {lines[key]}; keep one")
            if key.startswith("\xa0") and not event.style:
                raise _create_error(
                    event, "is indented with no-break spaces, as text from a web page is; use plain ones"
                )
            self._character_count += len(key)
            if _is_colon_missing(event, value_event := self._read_event()):
                raise _create_error(
                    event, f"has {key[:60]!r} in braces with no colon; put a value that has a comma in quotes"
                )
            value = self._read_value(value_event, remaining_depth)
            if key != "<<" or event.style:
                fields[key], lines[key] = value, _get_line_number(event)
                continue
            merged += value if isinstance(value, YamlList) else [value]
            if not all(isinstance(source, YamlMap) for source in merged):
                raise _create_error(event, "merges something that has no fields; write `<<: *anchor`")
        for merged_map in merged:
            for key in [key for key in merged_map if key not in fields]:
                fields[key], lines[key] = merged_map[key], merged_map.lines[key]
        return fields


def _is_colon_missing(key: Any, value: Any) -> bool:
    """Return True if `key` has no colon.

    YAML parses `{text: hello, world}` as a truncated `text` and a field `world`.
    """
    return bool(value.end_mark.index == key.end_mark.index and value.end_mark.line == key.start_mark.line)


def _create_error(event: Any, problem: str) -> ManifestSyntaxError:
    return ManifestSyntaxError(_get_line_number(event), problem)


def _get_line_number(event: Any) -> int:
    line: int = event.start_mark.line
    return line + 1
