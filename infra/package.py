"""Implements `make package`, which writes two zip files named by their content hashes, and the template that refers to
them.
"""

import hashlib
import json
import shutil
import tempfile
from pathlib import Path

from infra import archives
from infra.archives import Platform
from infra.template import ROOT, add_code, run_chalice_package

OUTPUT_DIRECTORY = ROOT / "dist/aws"
TEMPLATE_FILE = "template.json"

_CACHE_DIRECTORY = ROOT / "dist/cache"
_REQUIREMENTS = ROOT / "requirements.txt"


def build_package(platform: Platform, output_directory: Path = OUTPUT_DIRECTORY) -> None:
    print(f"Packaging for Python {platform.python.version} on {platform.architecture}", flush=True)
    output_directory.mkdir(parents=True, exist_ok=True)
    for stale_file in [*output_directory.glob("*.zip"), *output_directory.glob(TEMPLATE_FILE)]:
        stale_file.unlink()
    with tempfile.TemporaryDirectory() as temporary_directory:
        template, code_directory = run_chalice_package(Path(temporary_directory))
        code_archive = Path(
            shutil.copy(
                archives.build_library_archive(_REQUIREMENTS, _REQUIREMENTS, platform, _CACHE_DIRECTORY),
                Path(temporary_directory, "code.zip"),
            )
        )
        archives.add_directory(code_archive, code_directory, platform.python)
        # Lambda unpacks a layer in /opt, and has /opt/python on the path.
        layer_archive = archives.build_library_archive(
            ROOT / "requirements-data.txt", _REQUIREMENTS, platform, _CACHE_DIRECTORY, subdirectory="python"
        )
        size_description = archives.validate_size(code_archive, layer_archive)
        add_code(
            template,
            platform,
            _copy_with_hash_name(code_archive, output_directory, "code"),
            _copy_with_hash_name(layer_archive, output_directory, "layer"),
        )
    (output_directory / TEMPLATE_FILE).write_text(json.dumps(template, indent=1) + "\n")
    print(f"Wrote {output_directory / TEMPLATE_FILE} and its zip files: {size_description}", flush=True)


def _copy_with_hash_name(archive: Path, output_directory: Path, kind: str) -> str:
    name = f"{kind}-{hashlib.sha256(archive.read_bytes()).hexdigest()[:16]}.zip"
    shutil.copyfile(archive, output_directory / name)
    return name
