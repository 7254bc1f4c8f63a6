"""Finds the runs that a cell is part of."""

from chalicelib.domain.runs.run import Run
from chalicelib.engine.runtime import Runtime
from chalicelib.store import keys


def list_ancestor_runs(runtime: Runtime, run: Run) -> list[Run]:
    """Return the parent of `run`, its parent and so on. The list ends before a record that is missing or corrupt."""
    ancestors = []
    while run.parent and (parent := runtime.repository.get_if_readable(keys.build_run_key(run.parent))[1]):
        ancestors.append(run := parent)
    return ancestors
