"""Real PostgreSQL and MariaDB servers on loopback, from Debian's packages.

Each server starts when a test first asks for it, once in each pytest process, and each test gets an empty database.
A test module gets the fixtures with `pytest_plugins = ["tests.support.database_servers"]`.
"""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
import warnings
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.polling import wait_until

PASSWORD = "p@ss:w/rd%41 of the tester"
_SERVER_USER_OPTIONS = {"user": "nobody", "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


@dataclass(frozen=True)
class SourceDatabase:
    url: str
    password: str | None

    def connect(self):
        """Open a DB-API connection in autocommit mode."""
        import sqlalchemy

        url = sqlalchemy.make_url(self.url)
        credentials = {"host": url.host, "port": url.port, "user": url.username, "password": self.password}
        if url.drivername == "sqlite":
            import sqlite3

            return sqlite3.connect(url.database, isolation_level=None)
        if url.drivername == "postgresql":
            import psycopg

            return psycopg.connect(**credentials, dbname=url.database, autocommit=True)
        import pymysql

        return pymysql.connect(**credentials, database=url.database, autocommit=True, ssl_disabled=True)

    def execute_sql(self, *statements):
        """Execute `statements` in order and return the rows of the last statement."""
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall()) if cursor.description else []

    def create_database(self):
        """Create an empty database on the same server."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute_sql(f"CREATE DATABASE {name}")
        return SourceDatabase(f"{self.url.rpartition('/')[0]}/{name}", self.password)


def find_postgresql_directory():
    executables = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres")) or [shutil.which("postgres")]
    return Path(executables[-1]).parent if executables[-1] else None


def find_mariadb_executable():
    return shutil.which("mariadb-install-db") and shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def run_postgresql():
    bin_directory, port = find_postgresql_directory(), _find_free_port()
    with _create_server_directory() as directory:
        (directory / "password").write_text(PASSWORD)
        (directory / "password").chmod(0o644)
        auth_options = ["--username=tester", "--pwfile=password", "--auth=scram-sha-256"]
        _run_setup_command(
            [bin_directory / "initdb", "-D", "data", "--no-sync", "--encoding=UTF8", "--no-locale", *auth_options],
            directory,
        )
        # Use an unusual time zone and output formats, so that no code can depend on the server's defaults.
        settings = ["timezone=Asia/Kathmandu", "datestyle=SQL,DMY", "bytea_output=escape", "extra_float_digits=0"]
        settings += ["listen_addresses=127.0.0.1", f"port={port}", "unix_socket_directories=", "fsync=off"]
        database = SourceDatabase(f"postgresql://tester@127.0.0.1:{port}/postgres", PASSWORD)
        command = [bin_directory / "postgres", "-D", "data", *(f"--{setting}" for setting in settings)]
        with _run_server(command, directory, database, signal.SIGQUIT):
            yield database


@contextmanager
def run_mariadb():
    port = _find_free_port()
    with _create_server_directory() as directory:
        common_options = [
            "--no-defaults",
            f"--datadir={directory}/data",
            f"--tmpdir={directory}",
            "--innodb-log-file-size=8M",
        ]
        user_option = f"--auth-root-socket-user={_SERVER_USER_OPTIONS.get('user') or getpass.getuser()}"
        _run_setup_command(
            ["mariadb-install-db", *common_options, user_option, "--skip-test-db", "--skip-name-resolve"], directory
        )
        (directory / "init.sql").write_text(f"GRANT ALL ON *.* TO tester@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n")
        (directory / "init.sql").chmod(0o644)
        settings = [
            "bind-address=127.0.0.1",
            f"port={port}",
            f"socket={directory}/socket",
            f"init-file={directory}/init.sql",
        ]
        settings += ["skip-name-resolve", "character-set-server=utf8mb4", "default-time-zone=+05:45"]
        settings += ["innodb-flush-log-at-trx-commit=0", "max-allowed-packet=128M"]
        database = SourceDatabase(f"mariadb://tester@127.0.0.1:{port}/mysql", PASSWORD)
        command = [find_mariadb_executable(), *common_options, *(f"--{setting}" for setting in settings)]
        with _run_server(command, directory, database, signal.SIGKILL):
            yield database


@pytest.fixture(scope="session")
def postgresql_server():
    if not find_postgresql_directory():
        _skip_missing_package("postgresql")
    with run_postgresql() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb_server():
    if not find_mariadb_executable():
        _skip_missing_package("mariadb-server")
    with run_mariadb() as server:
        yield server


@pytest.fixture
def postgresql(postgresql_server):
    return postgresql_server.create_database()


@pytest.fixture
def mariadb(mariadb_server):
    return mariadb_server.create_database()


@pytest.fixture
def sqlite(tmp_path_factory):
    file = tmp_path_factory.mktemp("source") / "source.db"
    file.touch()
    return SourceDatabase(f"sqlite:///{file}", None)


@pytest.fixture(params=["postgresql", "mariadb", "sqlite"])
def database(request):
    return request.getfixturevalue(request.param)


def _skip_missing_package(package):
    # A warning appears in pytest's summary, even from an xdist worker.
    message = f"Tests on a real database server were skipped; to run them: apt-get install {package}"
    warnings.warn(message, stacklevel=1)
    pytest.skip(message)


@contextmanager
def _create_server_directory():
    # pytest's temporary directory is accessible only to its owner, so the server's user cannot use it.
    with tempfile.TemporaryDirectory(prefix="slotwise-database-") as directory:
        if _SERVER_USER_OPTIONS:
            shutil.chown(directory, _SERVER_USER_OPTIONS["user"])
        yield Path(directory)


def _find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _run_setup_command(command, directory):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120, **_SERVER_USER_OPTIONS)
    assert result.returncode == 0, result.stdout + result.stderr


@contextmanager
def _run_server(command, directory, database, stop_signal):
    with (directory / "log").open("w") as log:
        server = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log, **_SERVER_USER_OPTIONS)
    try:
        with suppress(AssertionError):  # After a timeout, the next assertion reports the server's log.
            wait_until(lambda: server.poll() is not None or _is_accepting_queries(database))
        assert _is_accepting_queries(database), (directory / "log").read_text()
        yield
    finally:
        server.send_signal(stop_signal)
        server.wait()


def _is_accepting_queries(database):
    import psycopg
    import pymysql

    try:
        return bool(database.execute_sql("SELECT 1"))
    except psycopg.OperationalError, pymysql.OperationalError:
        return False
