"""Names imported jobs, so that one source can be imported into several folders and each import can be repeated."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from chalicelib.domain.common import ids
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.imports.crontab import build_job_fingerprint
from chalicelib.domain.jobs.job import Job
from chalicelib.ports.store import KeyRange
from chalicelib.store import keys
from chalicelib.store.repository import Repository

_DIGEST_SUFFIX = re.compile(r"-[0-9a-f]{6}(?:-\d{1,4})?$")
_MAX_PREFIX_LENGTH = 120
"""With the digest, a qualified name stays within the 128 characters of a job's name."""


def resolve_names(repository: Repository, names: list[str], folder: str, aliases: Mapping[str, str]) -> dict[str, str]:
    """Map each of `names` to the name that its job has, or will have, when it is imported into `folder`.

    Job names are unique across folders. A name that a job of another folder holds is therefore qualified with a
    digest of `folder`, and stays qualified once that job is deleted. `aliases` maps a name to another under
    which its job may already be stored.
    """
    qualified = {name: f"{name[:_MAX_PREFIX_LENGTH]}-{ids.compute_digest(f'{folder}/{name}')[:6]}" for name in names}
    unqualified = {*names, *aliases.values()}
    summaries = repository.get_many(keys.build_job_summary_key, [*unqualified, *qualified.values()])
    jobs = repository.get_many(
        keys.build_job_key, (summaries[name].id for name in unqualified & summaries.keys())
    ).values()
    foreign_names = _find_foreign_names(repository, [job for job in jobs if job.folder != folder], folder)

    def resolve_name(name: str) -> str:
        candidates = qualified[name], aliases.get(name, name), name
        existing_name = next(
            (candidate for candidate in candidates if candidate in summaries and candidate not in foreign_names), None
        )
        return existing_name or (qualified[name] if name in foreign_names else name)

    return {name: resolve_name(name) for name in names}


def find_stored_aliases(
    repository: Repository, aliases: Mapping[str, str], fingerprints: Mapping[str, str], folder: str
) -> dict[str, str]:
    """Return `aliases`, with the stored job's name for each crontab line in which only a credential has changed.

    An alias contains a digest of the line's credentials, so such a job is found by the fingerprint of the definition
    with which it was created in `folder`. `aliases` and `fingerprints` have the same keys.
    """
    summaries = repository.get_many(keys.build_job_summary_key, [*aliases, *aliases.values()])
    unmatched = [name for name, alias in aliases.items() if name != alias and not {name, alias} & summaries.keys()]
    prefixes = {_DIGEST_SUFFIX.sub("-", aliases[name]) for name in unmatched}
    candidates = {
        card.name: card.id
        for prefix in sorted(prefixes)
        for _, card in repository.query_merged(keys.JOB_SEARCH_INDEX, KeyRange(prefix, prefix + keys.MAX_KEY_SUFFIX))
        if card.name not in summaries and _DIGEST_SUFFIX.search(card.name)
    }
    names_by_fingerprint = defaultdict[str, list[str]](list)
    for stored_name, document in zip(candidates, _read_creations(repository, candidates.values()), strict=True):
        if document.get("folder") == folder:
            names_by_fingerprint[build_job_fingerprint(document)].append(stored_name)
    return dict(aliases) | {
        name: matches.pop(0) for name in unmatched if (matches := names_by_fingerprint[fingerprints[name]])
    }


def _read_creations(repository: Repository, job_ids: Iterable[str]) -> list[Document]:
    """Return the definition with which each job was created, or an empty document if it cannot be read."""
    audit_logs = repository.query_collections(
        [keys.get_audit_collection(job_id) for job_id in job_ids], KeyRange("", keys.MAX_KEY_SUFFIX, page_size=1)
    )
    return [(item.after or {}) if (item := next(audit_log, None)) else {} for audit_log in audit_logs]


def _find_foreign_names(repository: Repository, jobs: list[Job], folder: str) -> set[str]:
    """Return the names of those `jobs` that were not created in `folder`. The others were imported there and moved."""
    edited_jobs = [job for job in jobs if job.revision > 1]
    creations = _read_creations(repository, (job.id for job in edited_jobs))
    moved_ids = {
        job.id for job, document in zip(edited_jobs, creations, strict=True) if document.get("folder") == folder
    }
    return {job.name for job in jobs if job.id not in moved_ids}
