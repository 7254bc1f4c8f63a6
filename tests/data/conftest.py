import re
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from chalicelib.data.execute import execute_data_task
from chalicelib.domain.data.task_specs import FlowQuery, FlowTaskSpec, SqlTaskSpec
from chalicelib.net.smtp import SmtpClient
from tests.support.polling import wait_until


def pytest_configure(config):
    config.pluginmanager.import_plugin("tests.support.database_servers")


INSTANT_PATTERN = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d)")


class DataTaskTestRunner:
    """Passes data task specs to the product's executor, and reads their output files with a separate DuckDB
    connection.
    """

    def __init__(self, directory):
        self.directory = directory / "it's a=b [1]"
        self.scratch_directory = self.directory / "scratch"
        self.data_directory = self.directory / "data"
        self.scratch_directory.mkdir(parents=True)
        self.data_directory.mkdir()
        self.stop_event = threading.Event()
        self.log = []
        self._table_numbers = count()

    def get_path(self, key):
        return self.data_directory / f"{key}.parquet"

    def execute_spec(self, spec, smtp=None, mailer=None):
        files = {key: self.get_path(key) for key in spec.input_keys + spec.output_keys}
        return execute_data_task(
            spec,
            files,
            scratch_directory=self.scratch_directory,
            stop=self.stop_event,
            write_log=self.log.append,
            forbidden_directory=self.data_directory,
            smtp=smtp or SmtpClient(),
            mailer=mailer,
        )

    def run_import(self, database, sql, *parameters):
        return self.run_script(database, sql, *parameters, kind="import", output="out")

    def run_script(self, database, sql, *parameters, kind="script", output=None, **fields):
        """Run `sql`. Unless `fields` has `instants`, each parameter in ISO 8601 format is marked as an instant."""
        login = {"url": database.url, "password": database.password}
        instants = [index for index, value in enumerate(parameters) if value and INSTANT_PATTERN.fullmatch(value)]
        fields.setdefault("instants", instants)
        return self.execute_spec(
            SqlTaskSpec(kind=kind, **login, sql=sql, parameters=list(parameters), output=output, **fields)
        )

    def run_flow(self, inputs, *queries, outputs=None, sample_rows=None):
        """Run a flow. `inputs` maps table names to SQL, and each query is (name, sql, *parameters).

        By default the last query is written to the key "out".
        """
        spec = FlowTaskSpec(
            inputs={name: self.create_table(sql) for name, sql in inputs.items()},
            queries=[FlowQuery(name=name, sql=sql, parameters=parameters) for name, sql, *parameters in queries],
            outputs={"out": queries[-1][0]} if outputs is None else outputs,
            sample_rows=sample_rows,
        )
        return self.execute_spec(spec)

    def create_table(self, sql):
        key = f"table-{next(self._table_numbers)}"
        self._run_query(f"COPY ({sql}) TO $file", key)
        return key

    def read_rows(self, columns="*", key="out"):
        return self._run_query(f"SELECT {columns} FROM read_parquet($file, hive_partitioning = false)", key)

    def read_text_rows(self, key="out"):
        return self.read_rows("COLUMNS(*)::VARCHAR", key)

    def run_and_stop(self, run_task, should_stop):
        """Call `run_task` in a thread, set the stop event as soon as `should_stop()` is true, and return the result."""
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(run_task)
            try:
                wait_until(lambda: future.done() or should_stop())
            finally:
                self.stop_event.set()
            return future.result()

    def _run_query(self, sql, key):
        import duckdb

        with duckdb.connect() as connection:
            return connection.execute("SET TimeZone = 'UTC'").execute(sql, {"file": str(self.get_path(key))}).fetchall()


def get_column_types(report, key="out"):
    assert report.failure is None
    return [column.type for column in report.tables[key].columns]


@pytest.fixture
def runner(tmp_path):
    return DataTaskTestRunner(tmp_path)
