"""The Chalice app: the REST API, the per-minute tick and the queue worker."""

from chalicelib.api.app import create_app
from chalicelib.api.response_limit import enforce_response_limit
from chalicelib.wiring import lambdas
from chalicelib.wiring.call_lambda import messages, worker
from chalicelib.wiring.tick_lambda import tick, timer

__all__ = ["app", "tick", "worker"]

app = create_app(lambda: lambdas.get_runtime())
app.register_middleware(enforce_response_limit, "http")
app.register_blueprint(timer)
app.register_blueprint(messages)
