"""Builds group jobs and reads the results of their runs."""

from tests.support.harness import TARGET_URL


def build_group(*steps):
    """Build a group target from `steps`.

    Each step is a list of cells, and each cell is a job name or an inline target.
    """
    cells = [[{"job": cell} if isinstance(cell, str) else cell for cell in step] for step in steps]
    return {"flowGroupTarget": {"steps": cells}}


def create_http_jobs(client, *names, **fields):
    for name in names:
        client.create_job(name=name, httpTarget={"url": TARGET_URL}, **fields)


def list_called_jobs(harness):
    return harness.target.get_header_values("Slotwise-Job")


def get_cell_states(harness, run_id):
    return [[cell["state"] for cell in step] for step in harness.admin.get(f"/runs/{run_id}")["steps"]]
