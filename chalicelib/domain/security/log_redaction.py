"""Masks secrets in a task's log.

Each line is masked independently, so a line that was already returned never changes when more lines arrive.
"""

from collections.abc import Sequence

from chalicelib.domain.security.redaction import get_encoded_forms, mask_encoded_forms

_REPLACEMENT_CHARACTER = "\ufffd"


class LogRedactor:
    def __init__(self, secrets: Sequence[str]) -> None:
        lines = [*secret.splitlines() for secret in secrets]
        self._encoded_forms = [form for form in get_encoded_forms([*secrets, *lines]) if "\n" not in form]

    def redact_log(self, log: bytes) -> str:
        return mask_encoded_forms(log.decode(errors="replace"), self._encoded_forms)

    def redact_head(self, log: bytes) -> str:
        """Redact `log`, the part before a truncation, and drop any suffix that could be the start of a secret."""
        text = self.redact_log(log).rstrip(_REPLACEMENT_CHARACTER)
        sizes = (size for form in self._encoded_forms for size in range(len(form)) if text.endswith(form[:size]))
        return text[: len(text) - max(sizes, default=0)]

    def redact_tail(self, log: bytes) -> str:
        """Redact `log`, the part after a truncation, and drop any prefix that could be the end of a secret."""
        text = self.redact_log(log).lstrip(_REPLACEMENT_CHARACTER)
        sizes = (
            len(form) - index
            for form in self._encoded_forms
            for index in range(len(form))
            if text.startswith(form[index:])
        )
        return text[max(sizes, default=0) :]
