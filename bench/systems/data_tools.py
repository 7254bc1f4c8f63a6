"""Runs a data task once with Slotwise, pandas or DuckDB, in a new process so that its memory is measured in isolation.

The task is timed after its libraries are imported. The whole process is timed too.
"""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

TimedWork = Callable[[], object]


def prepare_slotwise(task_spec: dict, files: dict[str, str], scratch: str) -> TimedWork:
    from pydantic import TypeAdapter

    from chalicelib.data.execute import execute_data_task
    from chalicelib.domain.data.task_specs import DataTaskSpec

    parsed_spec = TypeAdapter(DataTaskSpec).validate_python(task_spec)
    for module in ["flows.runner"] if parsed_spec.kind == "flow" else ["sql.runner", "sql.postgresql", "sql.spool"]:
        __import__(f"chalicelib.data.{module}")
    paths = {key: Path(file) for key, file in files.items()}
    keyword_arguments = {
        "stop": threading.Event(),
        "write_log": lambda _: None,
        "forbidden_directory": None,
        "smtp": None,
        "mailer": None,
    }

    def run_task() -> None:
        if failure := execute_data_task(
            parsed_spec, paths, scratch_directory=Path(scratch), **keyword_arguments
        ).failure:
            raise RuntimeError(failure)

    return run_task


def prepare_pandas(url: str, password: str, sql: str, file: str) -> TimedWork:
    import pandas
    import psycopg  # noqa: F401
    import pyarrow.parquet  # noqa: F401
    import sqlalchemy

    engine = sqlalchemy.create_engine(url, connect_args={"password": password, "options": "-c DateStyle=ISO"})
    return lambda: pandas.read_sql(sql, engine).to_parquet(file)


def prepare_duckdb(sql: str) -> TimedWork:
    import duckdb

    return lambda: duckdb.connect().execute(f"SET TimeZone = 'UTC'; SET enable_progress_bar = false; {sql}").close()


def measure_in_subprocess(prepare: Callable[..., TimedWork], **arguments: object) -> dict[str, float]:
    start_time = time.perf_counter()
    command = [sys.executable, "-m", __name__, prepare.__name__]
    metrics = json.loads(subprocess.check_output(command, input=json.dumps(arguments), text=True))
    return metrics | {"whole process, s": time.perf_counter() - start_time}


def _main() -> None:
    run_task = globals()[sys.argv[1]](**json.load(sys.stdin))
    start_time = time.perf_counter()
    run_task()
    seconds = time.perf_counter() - start_time
    # `getrusage` is unsuitable, because its peak starts at the parent's peak.
    peak_kilobytes = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]
    print(json.dumps({"work, s": seconds, "peak memory, MB": int(peak_kilobytes) * 1024 / 1e6}))


if __name__ == "__main__":
    _main()
