"""The Chalice app that serves the API on both backends."""

import threading
from collections.abc import Callable

from chalice.app import Blueprint, Chalice, Request, Response

from chalicelib.api.console import create_console_blueprint
from chalicelib.api.dispatch import dispatch_request
from chalicelib.api.openapi.document import build_openapi_document
from chalicelib.api.problem_details import build_error_response
from chalicelib.api.route import API_PREFIX, Route
from chalicelib.api.routes import ROUTES
from chalicelib.engine.runtime import Runtime


class ThreadSafeChalice(Chalice):
    """A Chalice app whose `current_request` is thread-local.

    Chalice stores it on the app, where threads would share it.
    """

    _thread_local = threading.local()

    @property
    def current_request(self) -> Request | None:
        return getattr(self._thread_local, "request", None)

    @current_request.setter
    def current_request(self, request: Request | None) -> None:
        self._thread_local.request = request


def create_app(get_runtime: Callable[[], Runtime]) -> ThreadSafeChalice:
    # Chalice would otherwise write to `os.environ` that this process is a Lambda.
    app = ThreadSafeChalice(app_name="slotwise", configure_logs=False, env={})
    blueprint = Blueprint(__name__)
    for route in ROUTES:
        # Any content type is parsed as JSON, because `curl -d` sends JSON with a form content type by default.
        blueprint.route(route.path, methods=[route.method], content_types=[], name=route.operation_id)(
            _create_view(app, get_runtime, route)
        )
    blueprint.route("/openapi.json")(_serve_openapi)
    app.register_blueprint(blueprint, url_prefix=API_PREFIX)
    app.register_blueprint(create_console_blueprint(app))
    return app


def _create_view(app: ThreadSafeChalice, get_runtime: Callable[[], Runtime], route: Route) -> Callable[..., Response]:
    def handle_request(**_: str) -> Response:
        assert app.current_request
        try:
            return dispatch_request(get_runtime(), route, app.current_request)
        except Exception as error:  # Chalice would return a bare 500 before any middleware saw the error.
            return build_error_response(error)

    return handle_request


def _serve_openapi() -> Response:
    return Response(build_openapi_document(), {"Content-Type": "application/json"})
