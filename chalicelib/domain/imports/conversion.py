"""The result and error types that all imports share."""

from typing import NamedTuple

from chalicelib.domain.common.json_documents import Document


class ConvertedJob(NamedTuple):
    body: Document
    differences: list[str]


class ConversionError(Exception):
    """The source cannot be converted into a job. The message gives the cause and the remedy."""
