"""Runs `tsc --checkJs`, and fails on any error outside the files that biome.json exempts with `!path`.

The `exclude` option of tsconfig.json cannot exempt a file, because tsc also checks every file that is imported.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

_DIAGNOSTIC_PATTERN = re.compile(r"^\S.*(?:\n[ \t].*)*", re.MULTILINE)
"""Matches a line such as `path(line,column): error ...`, and its indented continuation lines."""


def read_exempt_paths() -> set[str]:
    patterns = json.loads((ROOT / "biome.json").read_text())["files"]["includes"]
    return {pattern.removeprefix("!") for pattern in patterns if pattern.startswith("!")}


def main() -> None:
    tsc = subprocess.run(["node_modules/.bin/tsc", "--pretty", "false"], cwd=ROOT, capture_output=True, text=True)
    diagnostics = _DIAGNOSTIC_PATTERN.findall(tsc.stdout)
    if tsc.returncode and (tsc.stderr or not diagnostics):
        sys.exit(f"tsc failed with exit code {tsc.returncode}:\n{tsc.stderr}")
    exempt_paths = read_exempt_paths()
    if errors := [diagnostic for diagnostic in diagnostics if diagnostic.partition("(")[0] not in exempt_paths]:
        sys.exit("\n".join(errors))


if __name__ == "__main__":
    main()
