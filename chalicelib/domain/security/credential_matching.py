"""Replaces the masks in an edited document with the corresponding stored credentials."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from chalicelib.domain.common.json_documents import Document, to_canonical_json
from chalicelib.domain.security.credentials import Credential, find_credentials, mask_credentials, replace_credentials
from chalicelib.domain.security.redaction import MASK

type _IndexedCredential = tuple[int, Credential]


def restore_credentials(document: Document, stored: Document) -> tuple[Document, list[str]]:
    """Return `document` with the value from `stored` for each mask, and the fields of the masks that have none.

    A list element, such as a group's cell, is recognized by its masked content before its position, so that
    reordering or removing elements does not give one the credential of another.
    """
    credentials, stored_credentials = find_credentials(document), find_credentials(stored)
    signatures = _get_element_signatures([*credentials, *stored_credentials])
    groups: defaultdict[Hashable, tuple[list[_IndexedCredential], list[Credential]]] = defaultdict(lambda: ([], []))
    for index, credential in enumerate(credentials):
        groups[_get_location(credential), signatures[id(credential.list_element)]][0].append((index, credential))
    for credential in stored_credentials:
        groups[_get_location(credential), signatures[id(credential.list_element)]][1].append(credential)

    values: dict[int, Any] = {}
    edited: defaultdict[Hashable, tuple[list[_IndexedCredential], list[Credential]]] = defaultdict(lambda: ([], []))
    for new, old in groups.values():
        if new and old:
            values.update(_pair_credentials(new, old))
        else:
            group = edited[_get_location(old[0] if old else new[0][1])]
            group[0].extend(new)
            group[1].extend(old)
    for new, old in edited.values():
        values.update(_pair_credentials(new, old))

    masks = {index for index, credential in enumerate(credentials) if credential.value == MASK}
    restored = (
        values.get(index, MASK) if index in masks else credential.value for index, credential in enumerate(credentials)
    )
    unmatched_fields = [
        credential.field
        for index, credential in enumerate(credentials)
        if credential.contains_mask and not (index in masks and index in values)
    ]
    return replace_credentials(document, lambda _: next(restored)), unmatched_fields


def _pair_credentials(new: list[_IndexedCredential], old: list[Credential]) -> Iterator[tuple[int, Any]]:
    """Yield the index and stored value of each of `new`, or nothing if the correspondence is ambiguous."""
    masks = [(index, credential) for index, credential in new if credential.value == MASK]
    for candidates in new, masks:
        if len(candidates) == len(old):
            yield from ((index, stored.value) for (index, _), stored in zip(candidates, old, strict=True))
            return
    if len({stored.value for stored in old}) == 1:
        yield from ((index, old[0].value) for index, _ in masks)


def _get_location(credential: Credential) -> Hashable:
    """Return the path without list indexes, and the encoding, which must match because a stored value is restored
    verbatim.
    """
    names = [segment for segment in credential.path if isinstance(segment, str)]
    return tuple(map(str.lower, names) if names[1:2] == ["headers"] else names), credential.encoding


def _get_element_signatures(credentials: list[Credential]) -> dict[int, str]:
    """Return the masked JSON of each credential's list element, by the element's identity."""
    elements = {id(credential.list_element): credential.list_element for credential in credentials}
    return {identity: to_canonical_json(_mask_element(element)) for identity, element in elements.items()}


def _mask_element(element: Any) -> Any:
    if isinstance(element, dict) and isinstance(script := element.get("scriptTarget"), dict):
        return mask_credentials({"scriptTarget": script})
    return mask_credentials({"httpTarget": {"body": element}})
