import os
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest

from infra import archives, python_discovery
from infra.archives import Platform
from infra.errors import DeploymentError

CURRENT_PYTHON = python_discovery.PythonInterpreter("{}.{}".format(*sys.version_info), sys.executable)


def write_executable(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def bin_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("LAMBDA_PYTHON", raising=False)
    return tmp_path


def test_broken_shim_falls_back_to_pyenv_version_directory(bin_directory):
    write_executable(bin_directory / "python3.99", "exit 127")
    write_executable(bin_directory / "pyenv", f"echo {bin_directory}/versions/3.99.1")
    write_executable(bin_directory / "versions/3.99.1/bin/python3.99", "echo cpython-399 /the/real/one")
    assert python_discovery.find_interpreter("3.99") == ("3.99", "/the/real/one")


def test_missing_python_error_has_install_command(bin_directory):
    with pytest.raises(DeploymentError, match=r"needs Python 3\.99.*uv python install 3\.99.*LAMBDA_PYTHON"):
        python_discovery.find_interpreter("3.99")


def test_configured_python_of_another_version_is_rejected(bin_directory, monkeypatch):
    monkeypatch.setenv("LAMBDA_PYTHON", sys.executable)
    assert python_discovery.find_interpreter(CURRENT_PYTHON.version) == CURRENT_PYTHON
    with pytest.raises(DeploymentError, match=r"LAMBDA_PYTHON: .* is not a CPython 3\.99"):
        python_discovery.find_interpreter("3.99")


def test_zip_is_reproducible_across_paths_times_and_modes(tmp_path):
    for name, modified_time, mode in ("first", 1e9, 0o644), ("second", 2e9, 0o600):
        source = tmp_path / name / "module.py"
        source.parent.mkdir()
        source.write_text("def vowel(letter): return letter in {'a', 'e', 'i', 'o', 'u'}\n")
        source.chmod(mode)
        os.utime(source, (modified_time, modified_time))
        archives.add_directory(tmp_path / f"{name}.zip", source.parent, CURRENT_PYTHON)
    assert (tmp_path / "first.zip").read_bytes() == (tmp_path / "second.zip").read_bytes()


def test_size_limit_applies_to_sum_of_code_and_layer(tmp_path):
    def build_zero_archive(mebibytes):
        with ZipFile(tmp_path / f"{mebibytes}.zip", "w", ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("zeros", bytes(mebibytes * 2**20))
        return Path(archive.filename)

    code_archive = build_zero_archive(200)
    assert (
        archives.validate_size(code_archive, build_zero_archive(50))
        == "200 MiB of code and 50 MiB of data layer, of Lambda's 250"
    )
    with pytest.raises(DeploymentError, match="200 MiB of code and 51 MiB of data layer are more than the 250 MiB"):
        archives.validate_size(code_archive, build_zero_archive(51))


def test_library_without_lambda_wheel_fails_packaging(tmp_path):
    with ZipFile(tmp_path / "native-1.0-py3-none-manylinux2014_x86_64.whl", "w"):
        pass
    requirements = tmp_path / "requirements.txt"
    requirements.write_text(f"--no-index\n--find-links {tmp_path}\nnative==1.0\n")
    with pytest.raises(DeploymentError, match=r"(?s)Could not fetch wheels .* on arm64.*native==1\.0"):
        archives.build_library_archive(requirements, requirements, Platform(CURRENT_PYTHON), tmp_path / "cache")
    assert list((tmp_path / "cache").iterdir()) == []
