"""Builds reproducible zip files for Lambda. The same files give the same bytes, so redeploying them changes nothing."""

import hashlib
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from infra.errors import DeploymentError, run_command
from infra.python_discovery import PythonInterpreter

MAX_UNPACKED_BYTES = 250 * 1024 * 1024
"""Lambda's limit on the total unpacked size of a function and its layers."""

WHEEL_ARCHITECTURES = {"arm64": "aarch64", "x86_64": "x86_64"}
"""Maps Lambda's architecture names to those in wheel platform tags."""

_GLIBC_MINOR_VERSION = 34  # Amazon Linux 2023 has glibc 2.34. pip does not infer that older tags are compatible.


class Platform(NamedTuple):
    python: PythonInterpreter
    architecture: str = "arm64"


def build_library_archive(
    requirements: Path, constraints: Path, platform: Platform, cache_directory: Path, *, subdirectory: str = ""
) -> Path:
    """Return a cached zip file of the compiled libraries in `requirements`, building it if necessary.

    Chalice could fetch them, but it would only warn about a missing wheel, and would not compile them.
    """
    cache_key_inputs = [file.read_bytes() for file in (requirements, constraints, Path(__file__))]
    name_prefix = f"{requirements.stem}-{platform.python.version}-{platform.architecture}"
    cached_archive = (
        cache_directory / f"{name_prefix}-{hashlib.sha256(b''.join(cache_key_inputs)).hexdigest()[:16]}.zip"
    )
    if cached_archive.exists():
        return cached_archive
    print(f"Fetching and compiling {requirements.name}", flush=True)
    cache_directory.mkdir(parents=True, exist_ok=True)
    for stale_archive in cache_directory.glob(f"{name_prefix}-*.zip"):
        stale_archive.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=cache_directory) as temporary_directory:
        directory, temporary_archive = Path(temporary_directory, "tree"), Path(temporary_directory, "draft.zip")
        _install_wheels(requirements, constraints, platform, directory / subdirectory)
        add_directory(temporary_archive, directory, platform.python)
        return temporary_archive.replace(cached_archive)


def add_directory(archive: Path, directory: Path, python: PythonInterpreter) -> None:
    # Lambda cannot write bytecode, and default bytecode is validated by file timestamps, which the zip file does not
    # preserve.
    options = "-q", "-f", "-j", "0", "--invalidation-mode", "unchecked-hash", "-s", directory
    run_command("compile the code", python.executable, "-I", "-m", "compileall", *options, directory)
    with ZipFile(archive, "a") as zip_file:
        for file in sorted(path for path in directory.rglob("*") if path.is_file()):
            entry = ZipInfo(file.relative_to(directory).as_posix())
            entry.external_attr = 0o100644 << 16  # Lambda reads the files as another user, so ignore the umask.
            zip_file.writestr(entry, file.read_bytes(), ZIP_DEFLATED)


def get_unpacked_size(archive: Path) -> int:
    with ZipFile(archive) as zip_file:
        return sum(entry.file_size for entry in zip_file.infolist())


def validate_size(code: Path, layer: Path) -> str:
    sizes = get_unpacked_size(code), get_unpacked_size(layer)
    description = "{:.0f} MiB of code and {:.0f} MiB of data layer".format(*(size / 2**20 for size in sizes))
    if sum(sizes) > MAX_UNPACKED_BYTES:
        raise DeploymentError(
            f"{description} are more than the {MAX_UNPACKED_BYTES // 2**20} MiB that Lambda unpacks. "
            "Take a library out of requirements.txt or requirements-data.txt."
        )
    return f"{description}, of Lambda's {MAX_UNPACKED_BYTES // 2**20}"


def _install_wheels(requirements: Path, constraints: Path, platform: Platform, target_directory: Path) -> None:
    wheel_architecture = WHEEL_ARCHITECTURES[platform.architecture]
    tags = [f"manylinux_2_{glibc}_{wheel_architecture}" for glibc in range(_GLIBC_MINOR_VERSION, 16, -1)] + [
        f"manylinux2014_{wheel_architecture}"
    ]
    run_command(
        f"fetch wheels of {requirements.name} for Python {platform.python.version} on {platform.architecture}",
        *(sys.executable, "-m", "pip", "--python", platform.python.executable, "install", "--quiet", "--no-compile"),
        *("--only-binary=:all:", *(f"--platform={tag}" for tag in tags)),
        *("--target", target_directory, "--requirement", requirements, "--constraint", constraints),
    )
    # Remove what differs between machines: scripts contain the path of the local Python, and RECORD files list the
    # scripts' hashes.
    shutil.rmtree(target_directory / "bin", ignore_errors=True)
    for record in target_directory.glob("*.dist-info/RECORD"):
        record.unlink()
