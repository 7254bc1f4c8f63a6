"""The demo's source database, with one year of a fictional shop's orders."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from datetime import date, timedelta
from itertools import product
from pathlib import Path
from random import Random

from chalicelib.ports.support.atomic_writes import open_atomically

_ORDER_COUNT = 5000
_COUNTRIES = ["Germany", "France", "Japan", "Brazil", "Canada", "Kenya"]
_MATERIALS = ["Oak", "Steel", "Bamboo", "Copper", "Walnut"]
_PRICES_BY_CATEGORY = {
    "Furniture": {"desk": 32900, "shelf": 11900, "stool": 5900},
    "Kitchen": {"bowl": 1900, "tray": 2400, "ladle": 900},
    "Lighting": {"lamp": 6900, "lantern": 4400},
}

_SCHEMA_SQL = """
CREATE TABLE orders (id INTEGER PRIMARY KEY, placed TEXT, country TEXT, status TEXT, total_cents INTEGER);
CREATE TABLE order_rows (order_id INTEGER, product TEXT, category TEXT, quantity INTEGER, price_cents INTEGER);
"""

_OrderRow = tuple[str, str, int, int]


def create_demo_database(file: Path, today: date) -> None:
    """Create the database at `file` atomically, unless `file` already exists."""
    if file.exists():
        return
    with open_atomically(file) as new_file, closing(sqlite3.connect(new_file.name)) as connection, connection:
        connection.executescript(_SCHEMA_SQL)
        for order_id, (age_days, country, status, rows) in enumerate(_generate_orders(), 1):
            order_date = today - timedelta(days=age_days)
            total_cents = sum(quantity * price for *_, quantity, price in rows)
            connection.execute(
                "INSERT INTO orders VALUES (?, ?, ?, ?, ?)", (order_id, str(order_date), country, status, total_cents)
            )
            connection.executemany("INSERT INTO order_rows VALUES (?, ?, ?, ?, ?)", ((order_id, *row) for row in rows))


def _generate_orders() -> Iterator[tuple[int, str, str, list[_OrderRow]]]:
    rng = Random(20)
    products = [
        (f"{material} {item_name}", category, price_cents + 300 * grade)
        for (grade, material), (category, prices) in product(enumerate(_MATERIALS), _PRICES_BY_CATEGORY.items())
        for item_name, price_cents in prices.items()
    ]
    for remaining_count in range(_ORDER_COUNT, 0, -1):
        ordered_products = rng.sample(products, rng.randint(1, 4))
        rows = [(name, category, rng.randint(1, 3), price_cents) for name, category, price_cents in ordered_products]
        yield (
            1 + remaining_count * 364 // _ORDER_COUNT,
            rng.choice(_COUNTRIES),
            "returned" if rng.random() < 0.05 else "paid",
            rows,
        )
