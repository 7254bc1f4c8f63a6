"""Serves the console's static files. They are all text, which API Gateway passes through unchanged."""

import hashlib
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from chalice.app import Blueprint, Chalice, Request, Response

from chalicelib.api.problem_details import build_problem_response

_CONSOLE_DIRECTORY = Path(__file__).parents[1] / "console"
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CSP_DIRECTIVES = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_CSP_DIRECTIVES),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # File names carry no version, so the browser must revalidate, or it would mix the modules of two releases.
    "Cache-Control": "no-cache",
}


def create_console_blueprint(app: Chalice) -> Blueprint:
    def serve_console_page() -> Response:
        assert app.current_request
        page = _read_file("index.html").replace('="console/', f'="{_get_stage_prefix(app.current_request)}console/')
        return _build_response(app.current_request, page, "text/html")

    def serve_console_file(entry: str, name: str | None = None) -> Response:
        assert app.current_request
        path = entry if name is None else f"{entry}/{name}"
        if path not in _list_file_names():
            return build_problem_response(404, "The console has no such file; load its page again.")
        return _build_response(app.current_request, _read_file(path), _MEDIA_TYPES[Path(path).suffix])

    blueprint = Blueprint(__name__)
    blueprint.route("/")(serve_console_page)
    # API Gateway requires sibling path variables to share one name, so `entry` is a file or a directory.
    blueprint.route("/console/{entry}")(serve_console_file)
    blueprint.route("/console/{entry}/{name}")(serve_console_file)
    return blueprint


def _get_stage_prefix(request: Request) -> str:
    """Return the prefix for the console's file URLs.

    At `/stage`, without a trailing slash, a browser would resolve them outside the stage.
    """
    path: str = request.context.get("path", "/")
    return "" if path.endswith("/") else f"/{quote(path.lstrip('/'))}/"


@cache
def _list_file_names() -> frozenset[str]:
    return frozenset(
        file.relative_to(_CONSOLE_DIRECTORY).as_posix()
        for file in _CONSOLE_DIRECTORY.rglob("*")
        if file.suffix in _MEDIA_TYPES
    )


def _read_file(name: str) -> str:
    return (_CONSOLE_DIRECTORY / name).read_text(encoding="utf-8")


def _build_response(request: Request, text: str, media_type: str) -> Response:
    etag = f'"{hashlib.sha256(text.encode()).hexdigest()[:32]}"'
    headers: dict[str, Any] = _HEADERS | {"ETag": etag, "Content-Type": f"{media_type}; charset=utf-8"}
    if etag in request.headers.get("if-none-match", ""):
        return Response("", headers, 304)
    return Response(text, headers)
