import json

import pytest
from chalice.app import Response

from tests.support.backends import GATEWAY, patch_handler_runtime


@pytest.mark.parametrize(
    ("character", "character_count", "status"),
    [("a", 6_291_000, 200), ("a", 6_291_456, 413), ('"', 3_200_000, 413), ("é", 3_100_000, 200), ("é", 3_200_000, 413)],
)
def test_response_over_lambda_limit_returns_413_with_cause(monkeypatch, character, character_count, status):
    monkeypatch.setattr("chalicelib.api.app.dispatch_request", lambda *_: Response(character * character_count))
    with patch_handler_runtime(lambda: None):
        response = GATEWAY("POST", "/v1/files/plan", {}, b"{}")
    assert response["statusCode"] == status
    if status == 413:
        assert "AWS Lambda returns at most 6,291,456; split the file" in json.loads(response["body"])["detail"]
