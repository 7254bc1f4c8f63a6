"""A script's `#!` line and options reach its task from a job and from a group's inline cell."""

import pytest

from tests.targets.script_builders import build_shell, get_outcome


@pytest.mark.parametrize("is_inline_cell", [False, True], ids=["job", "cell"])
def test_bash_script_with_crlf_finishes_its_background_work(harness, tmp_path, is_inline_cell):
    harness.configure_environment()
    code = f"\ufeff#!/bin/bash\r\ncd {tmp_path}\r\nif [[ 1 == 1 ]]; then (sleep 1.5; touch done) & fi\r\n"
    target = build_shell(code, waitForBackground=True)
    harness.admin.post(
        "/jobs", {"name": "job", **({"flowGroupTarget": {"steps": [[target]]}} if is_inline_cell else target)}
    )
    assert get_outcome(harness.run_job()) == ("SUCCEEDED", None)
    assert (tmp_path / "done").exists()


def test_environment_with_image_is_rejected_on_local_backend(sqlite_harness):
    for method, path in ("POST", "/environments"), ("PATCH", "/environments/local"):
        body = {"image": "python:3.15"} | ({"name": "boxed"} if method == "POST" else {})
        assert sqlite_harness.admin.request_json(method, path, body, status=400)["errors"][0]["field"] == "image"
