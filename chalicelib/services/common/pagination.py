"""Paginates lists, with encrypted page tokens."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from itertools import islice
from typing import Annotated, NamedTuple

from pydantic import Field
from pydantic_core import to_json

from chalicelib.domain.common.model import Model, Record
from chalicelib.ports.store import KeyRange
from chalicelib.services.common.page_tokens import decrypt_cursor, derive_token_key, encrypt_cursor
from chalicelib.services.common.request_context import RequestContext
from chalicelib.store.keys import RecordCollection
from chalicelib.store.repository import FULL_RANGE

_MAX_SCANNED_COUNT = 20_000
_SEARCH_TIMEOUT = timedelta(seconds=10)
"""Bounds one search, so that a selective filter returns a short page with a token instead of timing out."""

_MAX_PAGE_BYTES = 1536 * 1024
"""A Lambda response holds 6 MB, and escaping a page for that response can triple its size."""

_BATCH_SIZE = 500

MAX_PAGE_SIZE = 1000
PageSize = Annotated[int, Field(ge=1, le=MAX_PAGE_SIZE)]
PageToken = Annotated[str, Field(max_length=2048)]


class PageQuery(Model):
    page_size: PageSize = 50
    page_token: PageToken = ""


class Page[T](Model):
    items: list[T]
    next_page_token: str | None = Field(default=None, description="Go on until it is null, even after an empty page.")


class RawPage[T](NamedTuple):
    token_key: bytes
    matches: list[tuple[str, T]]
    next_cursor: str | None

    def render_items[V](self, render: Callable[[T], V]) -> Page[V]:
        return self.render_batch(lambda records: [render(record) for record in records])

    def render_batch[V](self, render: Callable[[list[T]], list[V]]) -> Page[V]:
        items = render([record for _, record in self.matches])
        if len(self.matches) > 1 and (size_bytes := len(to_json(items))) > _MAX_PAGE_BYTES:
            fitting_count = max(len(self.matches) * _MAX_PAGE_BYTES // size_bytes, 1)
            return RawPage(self.token_key, self.matches[:fitting_count], self.matches[fitting_count][0]).render_batch(
                render
            )
        return Page.model_construct(
            items=items, next_page_token=self.next_cursor and encrypt_cursor(self.token_key, self.next_cursor)
        )


def find_page[T](
    context: RequestContext,
    query: PageQuery,
    read_range: Callable[[KeyRange], Iterable[tuple[str, T]]],
    match_batch: Callable[[Sequence[T]], Iterable[bool]],
    key_range: KeyRange = FULL_RANGE,
) -> RawPage[T]:
    """Return the page of records in `key_range` that `query` selects.

    `read_range` yields each record with its sort key. `match_batch` returns, for each record of a batch, whether it
    matches.
    """
    token_key, deadline = derive_token_key(context), context.runtime.clock.now() + _SEARCH_TIMEOUT
    if page_cursor := parse_page_cursor(context, query):
        key_range = (
            key_range._replace(high=min(page_cursor, key_range.high))
            if key_range.descending
            else key_range._replace(low=max(page_cursor, key_range.low))
        )
    remaining = iter(read_range(key_range._replace(page_size=query.page_size + 1)))
    matches: list[tuple[str, T]] = []
    scanned_count = 0
    while batch := list(islice(remaining, _BATCH_SIZE if scanned_count else query.page_size + 1)):
        if scanned_count >= _MAX_SCANNED_COUNT or (scanned_count and context.runtime.clock.now() > deadline):
            return RawPage(token_key, matches, batch[0][0])
        scanned_count += len(batch)
        for (page_cursor, record), is_match in zip(batch, match_batch([record for _, record in batch]), strict=True):
            if is_match and len(matches) == query.page_size:
                return RawPage(token_key, matches, page_cursor)
            if is_match:
                matches.append((page_cursor, record))
    return RawPage(token_key, matches, None)


def find_collection_page[R: Record](
    context: RequestContext,
    query: PageQuery,
    collection: RecordCollection[R],
    predicate: Callable[[R], bool] = lambda _: True,
) -> RawPage[R]:
    return find_page(
        context,
        query,
        lambda key_range: context.repository.query_merged([collection], key_range),
        lambda batch: map(predicate, batch),
    )


def parse_page_cursor(context: RequestContext, query: PageQuery) -> str | None:
    return decrypt_cursor(derive_token_key(context), query.page_token) if query.page_token else None


def build_page_token(context: RequestContext, page_cursor: str) -> str:
    return encrypt_cursor(derive_token_key(context), page_cursor)
