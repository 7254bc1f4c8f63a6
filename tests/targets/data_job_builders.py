"""Builders and helpers for tests of data jobs."""

from contextlib import contextmanager
from unittest.mock import patch

from tests.targets.script_builders import get_outcome, start_run

LONG_RUNNING_QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000000000) SELECT max(i) FROM n"
)


def create_sql_connection(harness, database, name="shop"):
    harness.admin.post("/connections", {"name": name, "kind": "sql", "url": database.url, "secret": database.password})


def build_import(query="SELECT 1 AS n", **fields):
    return {"datasourceTarget": {"connection": "shop", "query": query, **fields}}


def build_sql_script(sql, **fields):
    return {"sqlScriptTarget": {"connection": "shop", "sql": sql, **fields}}


def build_flow(sources, *nodes, **fields):
    return {"flowTarget": {"sources": sources, "nodes": list(nodes), **fields}}


def build_job_group(*steps):
    return {"flowGroupTarget": {"steps": [[{"job": name} for name in step] for step in steps]}}


def build_node(name, sql):
    return {"name": name, "sql": sql}


def build_output(table, name=None, **fields):
    return {"output": table, "publish": {"name": name or table, **fields}}


def list_rows(harness, name):
    return harness.admin.list_all(f"/datasources/{name}/rows")


def run_successfully(harness, name, **body):
    run = harness.run_job(name, **body)
    assert get_outcome(run) == ("SUCCEEDED", None), run["reason"]
    return run


@contextmanager
def hold_task_exit(harness, name):
    """Run the first task of job `name` while hiding its exit from the engine. Yield the run id and the task id."""
    run_id = start_run(harness, name)
    task, held_handle = [*harness.tasks.launched.values()][-1]
    with patch.object(
        harness.tasks,
        "poll_exit",
        lambda handle: None if handle == held_handle else harness.tasks.delegate.poll_exit(handle),
    ):
        harness.run_until_idle()
        yield run_id, task.id
        assert harness.admin.get(f"/runs/{run_id}")["state"] == "RUNNING"


def release_task_exit(harness, run_id, task_id):
    harness.deliver_messages(task_id)
    return harness.admin.get(f"/runs/{run_id}")


def list_data_files(directory):
    return sorted(file.name for file in (directory / "data/blobs/data").glob("*"))
