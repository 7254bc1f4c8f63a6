"""`python -m tests.snapshots` regenerates the files in `expected/`. Each changed line is a change of contract."""

import tests.conftest  # noqa: F401 - it sets the dummy AWS keys
from tests.snapshots.registry import EXPECTED_DIRECTORY, RENDERERS

EXPECTED_DIRECTORY.mkdir(exist_ok=True)
for file_name, render in RENDERERS.items():
    (EXPECTED_DIRECTORY / file_name).write_text(render(), encoding="utf-8")
