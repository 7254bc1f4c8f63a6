import pytest

from tests.targets.data_job_builders import (
    LONG_RUNNING_QUERY,
    build_flow,
    build_import,
    build_job_group,
    build_node,
    build_output,
    build_sql_script,
    create_sql_connection,
    hold_task_exit,
    list_rows,
    release_task_exit,
    run_successfully,
)
from tests.targets.script_builders import get_outcome, start_run

pytest_plugins = ["tests.support.database_servers"]

SINGLE_ROW_NODES = build_node("one", "SELECT 1 AS n"), build_output("one")


@pytest.fixture
def harness(sqlite_harness, sqlite):
    sqlite.execute_sql("CREATE TABLE sales (n INTEGER)", "INSERT INTO sales VALUES (1), (2), (3)")
    create_sql_connection(sqlite_harness, sqlite)
    sqlite_harness.create_job(name="sales", folder="Secret", **build_import("SELECT * FROM sales"))
    return sqlite_harness


def list_task_environments(harness):
    return [task.environment and task.environment.name for task, _ in harness.tasks.launched.values()]


def test_every_kind_of_node_runs_in_order(harness):
    harness.create_job(name="add", **build_sql_script("INSERT INTO sales VALUES (10)"))
    harness.create_job(
        name="inner",
        **build_flow(["sales"], build_node("total", "SELECT sum(n)::INT AS n FROM sales"), build_output("total")),
    )
    nodes = [
        build_node("sales_target", "SELECT 20 AS n"),
        {"runScript": "add"},
        {"refresh": "sales"},
        {"runFlow": "inner"},
        build_node("gap", 'SELECT goal.n - t.n AS n FROM"SALES_TARGET"goal, total t'),
        build_output("gap"),
    ]
    harness.create_job(**build_flow(["sales", "total"], *nodes))

    run = run_successfully(harness, "job")

    assert [cell["label"] for [cell] in run["steps"]] == ["add", "sales", "inner"]
    assert list_rows(harness, "gap") == [{"n": 4}]


def test_failed_member_or_unpopulated_source_fails_flow(harness):
    harness.create_job(name="empty", **build_flow(["sales"], build_output("sales", "copy")))
    assert get_outcome(harness.run_job("empty")) == ("FAILED", "no-data")

    harness.create_job(name="broken", **build_sql_script("DELETE FROM nowhere"))
    harness.create_job(**build_flow([], {"runScript": "broken"}, *SINGLE_ROW_NODES))
    assert get_outcome(harness.run_job()) == ("FAILED", "cell-failed")
    assert harness.admin.get("/datasources/one")["rows"] is None


def test_development_run_samples_without_publishing_and_restricts_log(harness):
    run_successfully(harness, "sales")
    author = harness.create_user("author", ("EDIT", "Open"), ("RUN", "Secret"), ("CONNECT", "shop"))
    viewer = harness.create_user("viewer", ("VIEW", "Open"))
    nodes = {"refresh": "sales"}, build_node("seen", "SELECT n * 1111 AS salary FROM sales"), build_output("seen")
    author.create_job(folder="Open", **build_flow(["sales"], *nodes, sampleRows=2))

    run_id = author.post("/jobs/job/run", {"development": True})["id"]
    harness.run_until_idle()

    assert get_outcome(viewer.get(f"/runs/{run_id}")) == ("SUCCEEDED", None)
    log = author.get(f"/runs/{run_id}/log")["text"]
    assert ('"salary": 2222' in log, "3333" in log) == (True, False)
    assert (harness.admin.get("/datasources/seen")["rows"], len(harness.list_runs("sales"))) == (None, 1)
    viewer.get(f"/runs/{run_id}/log", status=403)
    assert ": 2222" not in str([viewer.list_all("/runs"), viewer.list_all("/audit", job="job")])


def test_scheduled_and_group_runs_use_the_scheduled_engine(harness):
    harness.create_job("0 9 * * *", scheduledEngine="local", **build_flow([], *SINGLE_ROW_NODES))
    harness.create_job(name="group", **build_job_group(["job"]))
    run_successfully(harness, "job")
    run_successfully(harness, "group")
    harness.run_until("09:00")
    harness.run_until_idle()
    assert list_task_environments(harness) == [None, "local", "local"]


def test_flow_reads_pinned_version_during_concurrent_refresh(harness, sqlite, monkeypatch):
    run_successfully(harness, "sales")
    query = "SELECT (SELECT sum(n) FROM sales)::INT AS a, (SELECT count(*) FROM sales) AS b"
    harness.create_job(**build_flow(["sales"], build_node("sums", query), build_output("sums")))
    original_launch, delayed_tasks = harness.tasks.delegate.launch_task, []

    def launch_after_refresh(task):
        if not delayed_tasks:
            delayed_tasks.append(task)
            sqlite.execute_sql("INSERT INTO sales VALUES (100)")
            run_successfully(harness, "sales")
        return original_launch(task)

    monkeypatch.setattr(harness.tasks.delegate, "launch_task", launch_after_refresh)
    run_successfully(harness, "job")

    assert (list_rows(harness, "sums"), len(list_rows(harness, "sales"))) == ([{"a": 6, "b": 3}], 4)


def test_cancel_interrupts_flow(harness):
    harness.create_job(**build_flow([], build_node("endless", LONG_RUNNING_QUERY), build_output("endless")))
    run_id = start_run(harness, "job")
    harness.admin.post(f"/runs/{run_id}/cancel")
    harness.run_until_idle()
    assert get_outcome(harness.admin.get(f"/runs/{run_id}")) == ("CANCELLED", "cancelled")


def test_sql_reads_only_declared_sources(harness):
    run_successfully(harness, "sales")
    harness.create_job(**build_flow([], build_node("peek", "FROM sales"), build_output("peek")))
    assert get_outcome(harness.run_job()) == ("FAILED", "data-error")


def test_flow_cannot_read_or_overwrite_inaccessible_datasources(harness):
    editor = harness.create_user("editor", ("EDIT", "Open"))
    for target, status in [
        (build_flow(["sales"], build_output("sales", "mine")), 403),
        (build_flow([], build_node("x", "SELECT 1"), build_output("x", "sales")), 409),
        (build_flow([], build_node("x", "SELECT 1"), build_output("x", folder="Secret")), 403),
        (build_flow([], *SINGLE_ROW_NODES, engine="local"), 403),
    ]:
        editor.post("/jobs", {"name": "job", "folder": "Open", **target}, status=status)
    refresh_flow = build_flow([], {"refresh": "sales"})
    editor.post("/jobs", {"name": "job", "folder": "Open", **refresh_flow}, status=400, field="flowTarget")

    harness.create_job(folder="Open", **build_flow(["sales"], build_output("sales", "kept", folder="Secret")))
    editor.post("/jobs/job/run", status=403)
    editor.post("/jobs/job/run", {"development": True}, status=403)
    editor.patch("/jobs/job", build_flow(["sales"], build_output("sales", "kept")), status=409)
    assert editor.list_all("/datasources") == []


@pytest.mark.parametrize("kind", ["flow", "script"])
def test_open_run_does_not_publish_to_recreated_datasource(harness, kind):
    def build_publisher(folder):
        if kind == "script":
            return build_sql_script("SELECT 1 AS n", publish=folder and {"name": "one", "folder": folder})
        return build_flow([], SINGLE_ROW_NODES[0], *([build_output("one", folder=folder)] if folder else []))

    editor = harness.create_user("editor", ("EDIT", "Open"))
    harness.create_job(folder="Open", **build_publisher("Secret"))
    with hold_task_exit(harness, "job") as run:
        editor.patch("/jobs/job", build_publisher(None))
        editor.patch("/jobs/job", build_publisher("Open"))

    assert get_outcome(release_task_exit(harness, *run)) == ("FAILED", "data-error")
    assert editor.get("/datasources/one")["rows"] is None


FLOW = build_flow(["sales"], build_node("a", "FROM sales"), build_output("a"), build_output("a", "b"))
MAIL = {"emailTarget": {"to": ["a@example.com", "b@example.com"], "subject": "Hi", "connection": "relay"}}


@pytest.mark.parametrize(
    ("target", "patch", "code"),
    [
        (build_import(), build_import("SELECT 2"), "widened"),
        (build_import(), build_import(connection="other"), "widened"),
        (build_import(), {"name": "renamed"}, "widened"),
        (build_import(), {"folder": "Elsewhere"}, "moved"),
        (build_import(), {"description": "Words"}, None),
        (build_sql_script("SELECT 1"), build_sql_script("SELECT 2"), "widened"),
        (build_sql_script("SELECT 1"), build_sql_script("SELECT 1", publish={"name": "p"}), "widened"),
        (
            build_sql_script("SELECT 1", publish={"name": "p"}),
            build_sql_script("SELECT 1", publish={"folder": "Elsewhere"}),
            "widened",
        ),
        (build_sql_script("SELECT 1", publish={"name": "p"}), build_sql_script("SELECT 1", publish=None), None),
        (FLOW, build_flow(["sales"], build_node("a", "FROM sales LIMIT 1"), build_output("a")), "widened"),
        (FLOW, build_flow(["sales"], build_node("a", "FROM sales"), build_output("a", "c")), "widened"),
        (FLOW, build_flow(["sales"], {"refresh": "sales"}, *FLOW["flowTarget"]["nodes"]), "widened"),
        (build_flow([], *SINGLE_ROW_NODES), build_flow(["sales"], *SINGLE_ROW_NODES), "widened"),
        (FLOW, {"folder": "Elsewhere"}, "moved"),
        (FLOW, build_flow(["sales"], build_node("a", "FROM sales"), build_output("a"), sampleRows=5), None),
        (build_flow(["sales"], *SINGLE_ROW_NODES), build_flow([], *SINGLE_ROW_NODES), None),
        (MAIL, {"emailTarget": {"cc": ["c@example.com"]}}, "widened"),
        (MAIL, {"emailTarget": {"attach": ["sales"]}}, "widened"),
        (MAIL, {"emailTarget": {"text": "More"}}, "widened"),
        (MAIL, {"emailTarget": {"to": ["b@example.com"]}}, None),
    ],
)
def test_edits_by_other_user_auto_pause_on_scope_expansion_or_move(harness, sqlite, target, patch, code):
    create_sql_connection(harness, sqlite, "other")
    harness.admin.post(
        "/connections", {"name": "relay", "kind": "smtp", "url": "smtp://mail.example", "from": "a@b.de"}
    )
    job = harness.create_job("0 9 * * *", **target)
    edited = harness.create_user("editor", admin=True).patch(f"/jobs/{job['id']}", patch)
    assert (edited["pauseReason"] and edited["pauseReason"]["code"]) == code


@pytest.mark.parametrize(
    ("target", "revoked_permission", "expected_outcome", "state"),
    [
        (build_import(), "CONNECT", ("SKIPPED", "right-lost"), "PAUSED"),
        (build_sql_script("SELECT 1"), "CONNECT", ("FAILED", "missing-right"), "ENABLED"),
        (FLOW, "RUN", ("FAILED", "missing-right"), "ENABLED"),
        (build_flow([], {"refresh": "sales"}), "CONNECT", ("FAILED", "missing-right"), "ENABLED"),
        (FLOW, "EDIT", ("SKIPPED", "right-lost"), "PAUSED"),
    ],
)
def test_lost_permission_fails_slot_and_auto_pauses_if_basic(
    harness, target, revoked_permission, expected_outcome, state
):
    author = harness.create_user("author")
    resource_by_permission = {"EDIT": "Open", "RUN": "Secret", "CONNECT": "shop"}
    grants = {
        permission: harness.create_grant("author", permission, resource)
        for permission, resource in resource_by_permission.items()
    }
    author.create_job("0 9 * * *", folder="Open", **target)
    harness.admin.delete(f"/grants/{grants[revoked_permission]['id']}")

    harness.run_until("09:00")

    assert (harness.get_history(), harness.get_job()["state"], list_task_environments(harness)) == (
        [("09:00", *expected_outcome)],
        state,
        [],
    )


def test_unknown_table_error_lists_readable_tables(harness):
    nodes = (
        build_node("unread", "SELECT 1"),
        {"refresh": "sales"},
        build_node("wrong", "SELECT * FROM orders"),
        *SINGLE_ROW_NODES,
    )
    harness.create_job(**build_flow(["sales"], *nodes))
    assert "(it may read: 'sales', 'unread')" in harness.run_job()["reason"]["message"]
