"""Replaces a response that exceeds Lambda's size limit with a 413.

Lambda would drop it, and API Gateway would return a 502 that names no cause.
"""

import json
from collections.abc import Callable

from chalice.app import Request, Response

from chalicelib.api.problem_details import build_problem_response

_MAX_RESPONSE_BYTES = 6 * 1024 * 1024


def enforce_response_limit(request: Request, get_response: Callable[[Request], Response]) -> Response:
    response = get_response(request)
    size_bytes = len(
        json.dumps(response.to_dict(), ensure_ascii=False).encode(errors="replace")
    )  # As Lambda encodes it.
    if size_bytes <= _MAX_RESPONSE_BYTES:
        return response
    return build_problem_response(
        413,
        f"The reply comes to {size_bytes:,} bytes, and AWS Lambda returns at most {_MAX_RESPONSE_BYTES:,}; "
        "split the file, ask for a smaller pageSize, or download the datasource.",
    )
