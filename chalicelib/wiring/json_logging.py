"""Formats logs as one JSON object per line.

A record with an `each` attribute produces a line for each set of fields in it.
"""

import json
import logging
from datetime import UTC, datetime

_EXTRA_FIELDS = ("job", "run")
_encode_json = json.JSONEncoder(separators=(",", ":")).encode


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "message": record.getMessage(),
            **{name: getattr(record, name) for name in _EXTRA_FIELDS if hasattr(record, name)},
        }
        if record.exc_info:
            line["error"] = self.formatException(record.exc_info)
        return "\n".join(_encode_json(line | fields) for fields in getattr(record, "each", [{}]))


def configure_json_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    logger = logging.getLogger("chalicelib")
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
