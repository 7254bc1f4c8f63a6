import socket
import ssl
import subprocess
import sys
from urllib.parse import quote

import pytest
import trustme
from sqlalchemy import make_url

from chalicelib.data.databases import SqlDatabaseClient
from chalicelib.data.sql.mysql_tls import build_tls_arguments
from chalicelib.ports.databases import DatabaseConnectionError, DatabaseCredentials
from tests.support.database_servers import SourceDatabase


def check_connection(url, password=None, data_directory=None):
    SqlDatabaseClient(data_directory).verify_connection(DatabaseCredentials(url, password))


@pytest.fixture
def store_path(runner):
    path = runner.data_directory / "store.db"
    SourceDatabase(f"sqlite:///{path}", None).execute_sql("CREATE TABLE secrets AS SELECT 'kept'")
    return path


@pytest.mark.parametrize(
    ("source", "scheme"),
    [("postgresql", "postgres"), ("postgresql", "postgresql+psycopg2"), ("mariadb", "mysql"), ("mariadb", "mariadb")],
)
def test_common_schemes_connect_and_error_omits_wrong_password(runner, request, source, scheme):
    database = request.getfixturevalue(source)
    url = scheme + database.url.removeprefix(source)
    check_connection(url, database.password)
    with pytest.raises(
        DatabaseConnectionError, match=r"Could not connect.*(authentication failed|Access denied)"
    ) as error_info:
        check_connection(url, "wröng-東")
    assert "wröng" not in str(error_info.value)


def test_password_echoed_by_server_is_masked(runner, postgresql):
    script = f"DO $$ BEGIN RAISE NOTICE '%', '{postgresql.password}'; END $$; SELECT '{postgresql.password}'::int"
    assert 'integer: "***"' in runner.run_script(postgresql, script).failure
    assert "NOTICE: ***" in runner.log


@pytest.mark.parametrize(
    ("url", "expected_error"),
    [
        ("oracle://user@127.0.0.1/db", "no driver for 'oracle'"),
        ("postgresql://user@127.0.0.1:port/db", "not valid"),
        ("mysql://user@127.0.0.1:{port}/db?colour=red", "colour"),
        ("postgresql://user@127.0.0.1:{port}/db?colour=red", "colour"),
        ("mysql://user@127.0.0.1:{port}/db", "Could not connect"),
        ("postgresql://user@127.0.0.1:{port}/db", "Could not connect"),
        ("sqlite:///relative.db", "four slashes"),
    ],
)
def test_unusable_url_reports_cause(url, expected_error):
    with socket.socket() as unlistening_socket, pytest.raises(DatabaseConnectionError, match=expected_error):  # noqa: PT012
        unlistening_socket.bind(("127.0.0.1", 0))
        check_connection(url.format(port=unlistening_socket.getsockname()[1]))


def test_stop_does_not_wait_for_unresponsive_server(runner, monkeypatch):
    monkeypatch.setattr("chalicelib.data.execute._STOP_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        database = SourceDatabase(f"mysql://user@127.0.0.1:{listener.getsockname()[1]}/db", None)
        client_sockets = []
        report = runner.run_and_stop(
            lambda: runner.run_script(database, "SELECT 1"),
            should_stop=lambda: client_sockets.append(listener.accept()[0]) or True,
        )
        client_sockets[0].close()
    assert "the stop was not confirmed" in report.failure


def test_connect_timeout_limits_handshake_but_not_statements(runner, mariadb):
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(DatabaseConnectionError, match="timed out"):
        check_connection(f"mysql://user@127.0.0.1:{listener.getsockname()[1]}/db?connect_timeout=1")
    assert (
        runner.run_script(SourceDatabase(f"{mariadb.url}?connect_timeout=1", mariadb.password), "DO sleep(1.2)").failure
        is None
    )


@pytest.mark.parametrize(
    ("options", "verifies_certificate", "checks_host_name"),
    [
        ("ssl_disabled=false", False, False),
        ("ssl_ca={ca}", True, True),
        ("ssl_ca={ca}&ssl_verify_cert=true&ssl_verify_identity=false", True, False),
        ("ssl_ca={ca}&ssl_check_hostname=false", True, False),
    ],
)
def test_mysql_tls_options_configure_verification(tmp_path, options, verifies_certificate, checks_host_name):
    trustme.CA().cert_pem.write_to_path(ca_path := tmp_path / "ca.pem")
    context = build_tls_arguments(make_url(f"mysql://user@host/db?{options.format(ca=ca_path)}"))["ssl"]
    assert (context.verify_mode == ssl.CERT_REQUIRED, context.check_hostname) == (
        verifies_certificate,
        checks_host_name,
    )
    assert not verifies_certificate or len(context.get_ca_certs()) == 1


def test_missing_sqlite_file_is_not_created(runner, tmp_path):
    for url in (f"sqlite:///{tmp_path}/typo.db", f"sqlite:///file:{tmp_path}/typo.db?mode=rwc&uri=true"):
        assert "There is no SQLite file" in runner.run_script(SourceDatabase(url, None), "CREATE TABLE t (n)").failure
    assert not (tmp_path / "typo.db").exists()


def test_non_database_file_fails_connection_check(tmp_path):
    (tmp_path / "notes").write_text("These are only notes. " * 20)
    with pytest.raises(DatabaseConnectionError, match="not a database"):
        check_connection(f"sqlite:///{tmp_path}/notes")


def test_url_cannot_access_data_directory(runner, store_path, tmp_path):
    (tmp_path / "link.db").symlink_to(store_path)
    (tmp_path / "folder").symlink_to(runner.data_directory)
    for url in (
        f"sqlite:///{store_path}",
        f"sqlite:///{runner.scratch_directory}/../data/store.db",
        f"sqlite:///{tmp_path}/link.db",
        f"sqlite+pysqlite:///{tmp_path}/folder/store.db",
        f"sqlite:///file:{store_path}?uri=true",
        f"sqlite:///file://localhost{quote(str(store_path)).replace('data', '%2564ata')}?uri=true&mode=ro",
        f"mysql://user@/db?unix_socket={tmp_path}/absent&read_default_file={quote(str(store_path))}",
        f"postgresql://user@/db?host={tmp_path}&passfile={tmp_path}/link.db",
    ):
        assert "data directory" in runner.run_import(SourceDatabase(url, None), "SELECT * FROM secrets").failure, url
        with pytest.raises(DatabaseConnectionError, match="data directory"):
            check_connection(url, data_directory=runner.data_directory)


@pytest.mark.parametrize(
    ("sql", "expected_error"),
    [
        ("ATTACH '{folder}/store.db' AS s", "ATTACH is not allowed"),
        ("EXPLAIN ATTACH '{folder}/' || 'store.db' AS s", "not authorized"),
        ("VACUUM INTO '{folder}/copy.db'", "VACUUM"),
        ("PRAGMA TEMP_STORE_DIRECTORY = '{folder}'", "not authorized"),
        ("SELECT load_extension('{folder}/store.db')", "not authorized"),
    ],
)
def test_sqlite_cannot_open_second_file(runner, sqlite, store_path, sql, expected_error):
    assert (
        expected_error
        in runner.run_script(sqlite, sql.format(folder=str(runner.data_directory).replace("'", "''"))).failure
    )
    assert list(runner.data_directory.iterdir()) == [store_path]


def test_mysql_local_infile_is_disabled_regardless_of_url(runner, mariadb, tmp_path):
    (tmp_path / "secret").write_text("kept")
    mariadb.execute_sql("CREATE TABLE t (s text)")
    infile_database = SourceDatabase(f"{mariadb.url}?local_infile=1&client_flag=128", mariadb.password)
    assert (
        "local infile"
        in runner.run_script(infile_database, f"LOAD DATA LOCAL INFILE '{tmp_path}/secret' INTO TABLE t").failure
    )
    assert mariadb.execute_sql("SELECT * FROM t") == []


def test_database_libraries_are_imported_lazily():
    program = """
import sys, tempfile, threading
import chalicelib.data.databases, chalicelib.data.tables, chalicelib.data.mail
from chalicelib.data.execute import execute_data_task
from chalicelib.domain.data.task_specs import SqlTaskSpec
heavy = lambda: print(*sorted({"duckdb", "fsspec", "psycopg", "pymysql", "sqlalchemy"} & set(sys.modules)))
heavy()
spec = SqlTaskSpec(kind="script", url="sqlite://", sql="SELECT 1")
others = dict(scratch_directory=tempfile.gettempdir(), stop=threading.Event(), smtp=None, mailer=None)
others |= dict(write_log=len, forbidden_directory=None)
assert execute_data_task(spec, {}, **others).failure is None
heavy()
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\nsqlalchemy\n"
