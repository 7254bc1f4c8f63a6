import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest

from chalicelib.access.authentication import authenticate_user
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.system.demo import JOBS
from chalicelib.wiring.demo import set_up_demo
from tests.support.harness import open_harness
from tests.targets.data_job_builders import (
    build_flow,
    build_import,
    build_job_group,
    build_node,
    build_output,
    build_sql_script,
    create_sql_connection,
    list_rows,
)
from tests.targets.script_builders import get_outcome

pytest_plugins = ["tests.support.database_servers"]

TOP_PRODUCTS_QUERY = """SELECT product, sum(quantity * price) AS revenue, max(orders.id) AS latest, count(note) AS notes
FROM order_rows JOIN orders ON orders.id = order_id GROUP BY product ORDER BY revenue DESC, product LIMIT 20"""


def populate_database(database):
    orders = ", ".join(f"({2**60 + n}, {repr('贈り物') if n % 3 else 'NULL'})" for n in range(200))
    order_rows = ", ".join(
        f"({2**60 + n % 200}, 'чай {n % 31}', {n % 7}, {n * 7919}.{n % 97:02}01)" for n in range(1000)
    )
    database.execute_sql(
        "CREATE TABLE orders (id BIGINT, note TEXT)",
        "CREATE TABLE order_rows (order_id BIGINT, product VARCHAR(20), quantity INT, price DECIMAL(20, 4))",
        f"INSERT INTO orders VALUES {orders}",
        f"INSERT INTO order_rows VALUES {order_rows}",
    )


def run_pipeline(harness, database, engine="worker"):
    populate_database(database)
    create_sql_connection(harness, database)
    for table in "orders", "order_rows":
        harness.create_job(name=table, **build_import(f"SELECT * FROM {table}", engine=engine))
    harness.create_job(
        name="ranking",
        scheduledEngine=engine,
        **build_flow(["orders", "order_rows"], build_node("top", TOP_PRODUCTS_QUERY), build_output("top")),
    )
    harness.create_job("0 9 * * *", **build_job_group(["orders", "order_rows"], ["ranking"]))
    harness.run_until("09:00")
    harness.run_until_idle()
    assert harness.get_history() == [("09:00", "SUCCEEDED")]


def query_expected_rows(database):
    return [
        {"product": product, "revenue": str(revenue), "latest": str(latest), "notes": notes}
        for product, revenue, latest, notes in database.execute_sql(TOP_PRODUCTS_QUERY)
    ]


@pytest.mark.parametrize(
    ("backend", "server", "engine"),
    [
        ("sqlite", "postgresql", "worker"),
        ("sqlite", "mariadb", "local"),
        ("moto", "mariadb", "worker"),
        ("moto", "postgresql", "local"),
    ],
)
def test_pipeline_result_matches_source_query(request, tmp_path, backend, server, engine):
    database = request.getfixturevalue(server)
    with open_harness(backend, tmp_path) as harness:
        harness.configure_environment()
        run_pipeline(harness, database, engine)

        assert list_rows(harness, "top") == query_expected_rows(database)
        assert len(list_rows(harness, "top")) == 20
        if backend == "moto":
            assert len(harness.backend.ecs.tasks) == (0 if engine == "worker" else 3)


def test_failed_import_preserves_data_and_skips_flow(sqlite_harness, postgresql):
    harness = sqlite_harness
    run_pipeline(harness, postgresql)
    before = [harness.admin.get(f"/datasources/{name}") for name in ("orders", "top")], list_rows(harness, "orders")
    failing_query = "SELECT n AS id, (1 / (50000 - n))::text AS note FROM generate_series(1, 100000) n"
    harness.admin.patch("/jobs/orders", build_import(failing_query))

    run = harness.run_job()

    assert get_outcome(run) == ("FAILED", "cell-failed")
    assert [[cell["state"] for cell in step] for step in run["steps"]] == [["FAILED", "SUCCEEDED"], ["SKIPPED"]]
    assert "division by zero" in harness.admin.get(f"/runs/{run['steps'][0][0]['runId']}")["reason"]["message"]
    assert (
        [harness.admin.get(f"/datasources/{name}") for name in ("orders", "top")],
        list_rows(harness, "orders"),
    ) == before


def seed_demo(harness, directory):
    set_up_demo(
        RequestContext(
            harness.runtime, authenticate_user(harness.runtime.repository, harness.admin.token, harness.clock.now())
        ),
        directory / "data",
    )


def test_reseeding_demo_changes_nothing_and_keeps_deletions(sqlite_harness, tmp_path):
    seed_demo(sqlite_harness, tmp_path)
    sqlite_harness.admin.delete("/jobs/Monthly Revenue")
    before = [sqlite_harness.admin.list_all(path) for path in ("/jobs", "/runs", "/audit")]
    modified_time = (tmp_path / "data-demo-shop.db").stat().st_mtime_ns
    sqlite_harness.clock.time += timedelta(seconds=1)

    seed_demo(sqlite_harness, tmp_path)

    assert [sqlite_harness.admin.list_all(path) for path in ("/jobs", "/audit")] == [before[0], before[2]]
    assert sqlite_harness.admin.list_all("/runs") == before[1]
    assert (tmp_path / "data-demo-shop.db").stat().st_mtime_ns == modified_time


def test_author_deactivation_auto_pauses_each_demo_schedule_at_next_slot(sqlite_harness, tmp_path):
    harness = sqlite_harness
    seed_demo(harness, tmp_path)
    for run in harness.admin.list_all("/runs"):
        harness.admin.post(f"/runs/{run['id']}/cancel")
    harness.admin.patch("/users/demo-author", {"active": False})
    scheduled_jobs = sorted(
        (harness.get_job(job["name"])["nextRunTime"], job["name"]) for job in JOBS if "schedule" in job
    )
    assert len(scheduled_jobs) == 5

    for slot in sorted({slot for slot, _ in scheduled_jobs}):
        assert {harness.get_job(name)["state"] for next_run_time, name in scheduled_jobs if next_run_time >= slot} == {
            "ENABLED"
        }
        harness.set_time(f"{slot[:10]} {slot[11:19]}")
        harness.run_tick()
        harness.drain_queue()

    for slot, name in scheduled_jobs:
        assert harness.get_job(name)["pauseReason"]["code"] == "author-gone"
        assert harness.get_history(name)[-1] == (slot[11:16], "SKIPPED", "author-gone")
        assert [item["change"] for item in harness.admin.list_all("/audit", job=name)].count("switched-off") == 1
    assert not harness.tasks.launched


def test_script_scope_expansion_auto_pauses_transitive_dependents(sqlite_harness, sqlite):
    harness = sqlite_harness
    create_sql_connection(harness, sqlite)
    author, editor = (harness.create_user(name, ("EDIT", ""), ("CONNECT", "shop")) for name in ("author", "editor"))
    editor.create_job(name="tidy", **build_sql_script("SELECT 1"))
    author.create_job(
        "0 9 * * *",
        "inner",
        **build_flow([], {"runScript": "tidy"}, build_node("one", "SELECT 1"), build_output("one")),
    )
    author.create_job("0 9 * * *", "outer", **build_flow([], {"runFlow": "inner"}))
    author.create_job("0 9 * * *", "all", **build_job_group(["outer"]))
    editor.create_job("0 9 * * *", "own", **build_job_group(["tidy"]))

    editor.patch("/jobs/tidy", build_sql_script("DROP TABLE sales"))

    reasons = {job["name"]: job["pauseReason"]["code"] for job in harness.admin.list_all("/jobs", state="PAUSED")}
    assert reasons == dict.fromkeys(["inner", "outer", "all"], "dependency-widened")


def test_group_runs_import_flow_and_script_in_order(harness, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(
            "CREATE TABLE sales (item TEXT, cents INTEGER); INSERT INTO sales VALUES ('a', 1), ('a', 2)"
        )
    harness.configure_environment()
    harness.admin.post("/connections", {"name": "shop", "kind": "sql", "url": f"sqlite:///{tmp_path}/shop.db"})
    harness.create_job(name="sales", datasourceTarget={"connection": "shop", "query": "SELECT * FROM sales"})
    nodes = [
        {"name": "totals", "sql": "SELECT item, sum(cents)::INT AS cents FROM sales GROUP BY item"},
        {"output": "totals", "publish": {"name": "report"}},
    ]
    harness.create_job(name="flow", flowTarget={"sources": ["sales"], "nodes": nodes})
    script = {"environment": "local", "language": "shell", "code": "echo $SLOTWISE_SCHEDULED_TIME"}
    steps = [[{"job": "sales"}], [{"job": "flow"}], [{"scriptTarget": script}]]
    harness.create_job("0 9 * * *", flowGroupTarget={"steps": steps})

    harness.run_until("09:00")
    harness.run_until_idle()

    [run] = harness.list_runs()
    assert (run["state"], run["reason"]) == ("SUCCEEDED", None)
    assert harness.admin.get("/datasources/report/rows")["items"] == [{"item": "a", "cents": 3}]
    assert harness.admin.get(f"/runs/{run['steps'][2][0]['runId']}/log")["text"] == "2030-01-07T09:00:00Z\n"
