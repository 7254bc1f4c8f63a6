"""Signs requests according to the Standard Webhooks specification."""

import base64
import hmac
import secrets
from datetime import datetime, timedelta

from chalicelib.domain.common.model import Model

_KEY_PREFIX = "whsec_"


class SigningKey(Model):
    key: str
    old_key: str | None = None
    old_key_expire_time: datetime | None = None

    @classmethod
    def generate_key(cls) -> SigningKey:
        return cls(key=_KEY_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode())

    def rotate_key(self, now: datetime, overlap: timedelta) -> SigningKey:
        """Return a new key. Requests carry both signatures for `overlap`, so that the receiver has time to
        switch keys.
        """
        return (
            self.generate_key().copy_with(old_key=self.key, old_key_expire_time=now + overlap)
            if overlap
            else self.generate_key()
        )

    def build_headers(self, message_id: str, body: bytes, now: datetime) -> dict[str, str]:
        timestamp = str(int(now.timestamp()))
        content = f"{message_id}.{timestamp}.".encode() + body
        signature = _compute_signature(self.key, content)
        if self.old_key and self.old_key_expire_time and now < self.old_key_expire_time:
            signature += " " + _compute_signature(self.old_key, content)
        return {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": signature}


def _compute_signature(key: str, content: bytes) -> str:
    mac = hmac.digest(base64.b64decode(key.removeprefix(_KEY_PREFIX)), content, "sha256")
    return "v1," + base64.b64encode(mac).decode()
