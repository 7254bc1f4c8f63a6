"""Pre-serialized writes for many records that all receive the same field values just before they are stored."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from chalicelib.domain.common.model import Record
from chalicelib.ports.store import Item, Put
from chalicelib.store.record_mapping import build_put


class TemplateValues(NamedTuple):
    values: dict[str, Any]
    json: str

    @classmethod
    def from_record(cls, record: Record, field_names: set[str]) -> TemplateValues:
        values = {name: getattr(record, name) for name in field_names}
        return cls(values, record.model_dump_json(include=field_names, exclude_none=True))


@dataclass(frozen=True, slots=True)
class WriteTemplate[R: Record]:
    """A write that is serialized without some fields.

    Render it only once, because it has a single version, and only with values that do not change the index key.
    """

    record: R
    put: Put

    @classmethod
    def from_record(cls, record: R, field_names: set[str]) -> WriteTemplate[R]:
        return cls(record, build_put(record, excluded_fields=field_names))

    def render_write(self, template_values: TemplateValues) -> tuple[R, Put]:
        """Return the record as it will be stored with `template_values`, and the write that stores it."""
        (
            (key, version, item_format, body),
            expected_version,
            index_key,
            expire_time,
            search_text,
            has_volatile_index_key,
        ) = self.put
        item = Item(key, version, item_format, f"{body[:-1]},{template_values.json[1:]}")
        return self.record.copy_with(**template_values.values, version=version), Put(
            item, expected_version, index_key, expire_time, search_text, has_volatile_index_key
        )
