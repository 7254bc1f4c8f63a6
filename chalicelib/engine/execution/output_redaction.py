"""Masks stored output on reading, since it may have been stored under a narrower rule for credentials."""

from datetime import datetime
from functools import cached_property

from chalicelib.domain.jobs.job import Job
from chalicelib.domain.runs.reasons import Reason
from chalicelib.domain.runs.run import Run
from chalicelib.domain.security.credentials import find_credentials, get_secret_values
from chalicelib.domain.security.redaction import DROPPED, MASK, get_encoded_forms, mask_encoded_forms
from chalicelib.store import keys
from chalicelib.store.repository import FULL_RANGE, Repository

WITHHELD_OUTPUT = "[The output is for administrators only: it may contain a credential that can no longer be masked.]"


def find_unmasked_values(records: Repository, job: Job) -> list[str] | None:
    """Return every credential value that the stored output of `job` may contain, or None if they are unknown.

    A value that was not masked in output was not masked in the job's audit items either, so those still hold it.
    """
    if job.is_erased:
        return None if job.has_unmaskable_output else []
    values: list[str] = []
    for _, item in records.query_if_readable([keys.get_audit_collection(job.id)], FULL_RANGE):
        if item is None or (item.action == f"{job.kind}.create" and not item.after):
            return None  # The item is damaged, or an erasure has begun.
        if item.time > (job.masked_since or job.update_time):
            break
        for document in filter(None, (item.before, item.after)):
            values += get_secret_values(find_credentials(document))
    return [value for value in dict.fromkeys(values) if value not in {"", MASK, DROPPED}]


class OutputMask:
    """Masks the texts of one run or alert."""

    def __init__(self, values: list[str], *, is_withheld: bool = False) -> None:
        self.values, self.is_withheld = values, is_withheld

    @cached_property
    def _spellings(self) -> list[str]:
        return get_encoded_forms(self.values)

    def mask_output(self, text: str | None) -> str | None:
        return text and (WITHHELD_OUTPUT if self.is_withheld else mask_encoded_forms(text, self._spellings))

    def mask_reason(self, reason: Reason | None) -> Reason | None:
        return reason and reason.copy_with(message=self.mask_output(reason.message))


class OutputMasks:
    """Serves one request, and reads each job's audit items at most once for it."""

    def __init__(self, records: Repository, *, is_admin: bool) -> None:
        self._records, self._is_admin = records, is_admin
        self._unmasked_values: dict[str, list[str] | None] = {}

    def mask_run_reason(self, job: Job | None, run: Run) -> Run:
        """Return `run` with its reason masked, which can quote a target's error."""
        if run.reason is None:
            return run
        return run.copy_with(
            reason=self.build_mask(job and run.apply_snapshot(job), run.start_time).mask_reason(run.reason)
        )

    def build_mask(self, job: Job | None, start_time: datetime | None) -> OutputMask:
        """Return the mask for a run of `job` that began at `start_time`. `job` is None if it is unreadable."""
        if start_time is None:
            return OutputMask([])
        if job is None:
            return OutputMask([], is_withheld=not self._is_admin)
        values = [value for value in job.get_secret_values() if value != DROPPED]
        if job.revision == 1 or (job.masked_since and start_time > job.masked_since):
            return OutputMask(values)
        if job.id not in self._unmasked_values:
            self._unmasked_values[job.id] = find_unmasked_values(self._records, job)
        former_values = self._unmasked_values[job.id]
        return OutputMask([*values, *(former_values or ())], is_withheld=former_values is None and not self._is_admin)
