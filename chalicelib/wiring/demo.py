"""Sets up the sample data for `slotwise serve --demo`."""

from pathlib import Path
from urllib.parse import quote

from chalicelib.local.demo_database import create_demo_database
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.system.demo import seed_demo


def set_up_demo(admin_context: RequestContext, data_directory: Path) -> None:
    """Create the demo database and jobs.

    The database is beside `data_directory`, because SQL may not open files inside it.
    """
    database_path = data_directory.with_name(f"{data_directory.name}-demo-shop.db")
    create_demo_database(database_path, admin_context.runtime.clock.now().date())
    seed_demo(admin_context, f"sqlite:///{quote(str(database_path))}")
