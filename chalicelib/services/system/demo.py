"""Seeds the demo through the ordinary services. Seeding is idempotent, so it resumes after an interruption."""

from contextlib import suppress

from chalicelib.domain.common.errors import ConflictError, NotFoundError
from chalicelib.domain.common.json_documents import Document
from chalicelib.domain.common.validation import validate_document
from chalicelib.domain.security.users import Profile
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.identity.grants import GrantRequest, create_grant
from chalicelib.services.identity.users import create_user, find_user
from chalicelib.services.jobs.create import NewJob, create_job
from chalicelib.services.jobs.lookup import find_job
from chalicelib.services.resources.connections import NewConnection, create_connection, get_connection
from chalicelib.services.runs.commands import RunRequest, run_job

AUTHOR = "demo-author"

FOLDER = "Sample/Flows"
CONNECTION = "demo-shop"

_TOP_PRODUCTS_SQL = """\
SELECT product, category, sum(quantity)::INTEGER AS units, sum(quantity * price_cents) * 0.01 AS revenue
FROM order_rows JOIN orders ON orders.id = order_id
WHERE status = 'paid'
GROUP BY product, category
ORDER BY revenue DESC, product
LIMIT 20"""

_MONTHLY_REVENUE_SQL = """\
SELECT date_trunc('month', placed::DATE)::DATE AS month, count(*) AS orders, sum(total_cents) * 0.01 AS revenue
FROM orders
WHERE status = 'paid'
GROUP BY month
ORDER BY month"""

_CATEGORY_UNITS_SQL = """\
SELECT category, sum(quantity)::INTEGER AS units, count(DISTINCT order_id) AS orders
FROM order_rows
GROUP BY category
ORDER BY units DESC"""


def _build_import_job(table: str) -> Document:
    return {
        "name": table,
        "description": f"Copies the shop's table {table}.",
        "schedule": "0 5 * * *",
        "datasourceTarget": {"connection": CONNECTION, "query": f"SELECT * FROM {table}"},
    }


def _build_flow_job(
    name: str, schedule: str, description: str, sources: list[str], sql: str, *leading_nodes: Document
) -> Document:
    nodes = [*leading_nodes, {"name": "result", "sql": sql}, {"output": "result", "publish": {"name": name}}]
    target = {"sources": sources, "nodes": nodes}
    return {"name": name, "description": description, "schedule": schedule, "flowTarget": target}


_TOP_PRODUCTS_JOB = _build_flow_job(
    "Top 20 Products by Revenue",
    "30 5 * * *",
    "Ranks the products, from what the imports last brought.",
    ["orders", "order_rows"],
    _TOP_PRODUCTS_SQL,
)

SELF_CONTAINED_JOBS = [
    _build_flow_job(
        "Monthly Revenue",
        "0 6 1 * *",
        "Refreshes the orders, then adds them up by month.",
        ["orders"],
        _MONTHLY_REVENUE_SQL,
        {"refresh": "orders"},
    ),
    _build_flow_job(
        "Units by Category",
        "0 7 * * 1",
        "Refreshes the order rows, then counts them by category.",
        ["order_rows"],
        _CATEGORY_UNITS_SQL,
        {"refresh": "order_rows"},
    ),
    {
        "name": "Nightly Chain",
        "description": "Runs both imports side by side, then the ranking.",
        "flowGroupTarget": {
            "steps": [[{"job": "orders"}, {"job": "order_rows"}], [{"job": _TOP_PRODUCTS_JOB["name"]}]]
        },
    },
]
"""Jobs that import their own sources. Running them in any order populates every datasource."""

JOBS = [_build_import_job("orders"), _build_import_job("order_rows"), _TOP_PRODUCTS_JOB, *SELF_CONTAINED_JOBS]


def seed_demo(admin_context: RequestContext, shop_url: str) -> None:
    if _is_seeded(admin_context):
        return
    with suppress(ConflictError):
        create_connection(
            admin_context, validate_document(NewConnection, {"name": CONNECTION, "kind": "sql", "url": shop_url})
        )
    if get_connection(admin_context, CONNECTION).url != shop_url:
        raise ConflictError(f"The connection {CONNECTION!r} leads elsewhere, and the demo needs its name.")
    with suppress(ConflictError):
        create_user(admin_context, validate_document(Profile, {"name": AUTHOR, "serviceAccount": True}))
    for grant in {"right": "EDIT", "folder": FOLDER}, {"right": "CONNECT", "connection": CONNECTION}:
        create_grant(admin_context, validate_document(GrantRequest, {"user": AUTHOR, **grant}))

    author_context = RequestContext(admin_context.runtime, find_user(admin_context, AUTHOR))
    for job in JOBS:
        create_job(
            author_context, validate_document(NewJob, job | {"folder": FOLDER, "externalId": f"demo/{job['name']}"})
        )
    for job in SELF_CONTAINED_JOBS:
        run_job(author_context, job["name"], RunRequest(external_id="demo"))


def _is_seeded(admin_context: RequestContext) -> bool:
    """Return True if the last demo job was created.

    A deleted job counts too, so a user's later edits and deletions are not reverted.
    """
    try:
        return find_job(admin_context, JOBS[-1]["name"]).folder == FOLDER
    except NotFoundError:
        return False
