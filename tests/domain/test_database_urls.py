"""Users write database URLs in SQLAlchemy's format, so its parser is the oracle."""

import pytest
from sqlalchemy import make_url

from chalicelib.domain.resources.database_urls import parse_database_url


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://host",
        "postgresql://user@host:5433/orders",
        "postgresql+psycopg2://user%2Bx:p%40ss@host/my%20orders",
        "postgresql://user@example.com@host/orders",
        "postgresql://user@[::1]:5433/orders",
        "postgresql://user@/orders?host=/var/run/postgresql",
        "postgresql:///orders?host=a:1&host=b:2&options=-c+work_mem%3D1MB&sslmode=",
        "mysql://user@host/?charset=utf8mb4",
        "sqlite:////data/my%20orders.db?mode=ro",
    ],
)
def test_components_match_sqlalchemy(url):
    parsed, expected = parse_database_url(url), make_url(url)
    assert parsed.dialect == expected.get_backend_name()
    for name in ("username", "password", "host", "port", "database"):
        assert getattr(parsed, name) == getattr(expected, name), name
    assert parsed.options == {name: list(values) for name, values in expected.normalized_query.items()}
