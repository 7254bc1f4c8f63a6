import json
import subprocess
import sys

from chalicelib.cli.options.input_files import get_file_id
from tests.manifests.api_actions import build_http_job
from tests.support.harness import TARGET_URL


def write_manifest(path, *jobs):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps({"jobs": jobs}, indent=1))
    return path


def test_manifest_above_request_limit_round_trips_through_export(cli, tmp_path, name):
    manifest_path = write_manifest(
        tmp_path / "jobs.json", *(build_http_job(f"{name}-{n}", folder=name, description="x" * 999) for n in range(300))
    )
    assert cli("apply", manifest_path, "--dry-run").stdout.endswith(
        "300 to create, 0 to change, 0 to delete, 0 unchanged.\n"
    )
    assert cli("apply", manifest_path).stdout.endswith("300 created, 0 changed, 0 deleted, 0 unchanged.\n")
    for options in [], ["--json"]:
        assert cli.json("apply", "-", stdin=cli("export", "--folder", name, *options).stdout)["unchanged"] == 300


def test_manifests_with_same_file_name_do_not_prune_each_other(cli, tmp_path, name):
    cli("apply", write_manifest(tmp_path / "a/jobs.json", build_http_job(f"{name}-a")))
    cli("apply", write_manifest(tmp_path / "b/jobs.json", build_http_job(f"{name}-b")))
    assert [
        step["name"] for step in cli.json("apply", write_manifest(tmp_path / "b/jobs.json"), "--prune")["steps"]
    ] == [f"{name}-b"]


def test_manifest_id_is_stable_across_git_clones(tmp_path):
    for clone, origin in {"a": "git@git.example:shop/ops.git", "b": "https://ci:token@git.example/shop/ops"}.items():
        subprocess.run(["git", "init", "-q", tmp_path / clone], check=True)
        subprocess.run(["git", "-C", tmp_path / clone, "remote", "add", "origin", origin], check=True)
        assert get_file_id(write_manifest(tmp_path / clone / "prod/jobs.json")) == "git.example/shop/ops:prod/jobs.json"


def test_secrets_come_from_the_environment_and_are_never_printed(cli, tmp_path, name):
    manifest_path = write_manifest(
        tmp_path / "jobs.json",
        build_http_job(name, httpTarget={"url": TARGET_URL, "headers": {"Cookie": "a=${THE_KEY}"}}),
    )
    assert (
        f"line 8: job '{name}': httpTarget.headers.Cookie: needs the variable THE_KEY"
        in cli("apply", manifest_path, exit_code=1).stderr
    )
    result = cli("apply", manifest_path, "--json", THE_KEY="opensesame")
    assert json.loads(result.stdout)["applied"]
    assert "opensesame" not in result.stdout + result.stderr + cli("export").stdout


def test_apply_aborts_before_writing_if_schedule_would_auto_pause(cli, tmp_path, name, editor_token):
    cli(
        "apply",
        write_manifest(tmp_path / "jobs.json", build_http_job(name, schedule="@yearly")),
        SLOTWISE_TOKEN=editor_token,
    )
    manifest_path = write_manifest(
        tmp_path / "jobs.json", build_http_job(f"{name}-new"), build_http_job(name, schedule="@yearly", folder="Moved")
    )

    result = cli("apply", manifest_path, exit_code=1)
    assert f"switches off editor-{name}'s schedule of {name} (moved)" in result.stdout
    assert "--take-over" in result.stderr
    assert "1 created, 1 changed" in cli("apply", manifest_path, "--take-over").stdout


def test_utf16_with_bom_is_read_and_other_encodings_are_reported(cli, tmp_path):
    (tmp_path / "jobs.yaml").write_text(
        f"jobs:\r\n- name: Grüße\r\n  httpTarget: {{url: '{TARGET_URL}'}}", encoding="utf-16"
    )
    assert "+ create job Grüße\n" in cli("apply", tmp_path / "jobs.yaml", "--dry-run").stdout
    for encoding, message in {"utf-16-le": "without a byte order mark", "cp1252": "line 2, is not UTF-8"}.items():
        (tmp_path / "jobs.yaml").write_text("jobs:\n# Grüße", encoding=encoding)
        assert message in cli("apply", tmp_path / "jobs.yaml", exit_code=1).stderr


def test_export_of_unknown_folder_reports_no_jobs(cli):
    assert "no job in 'Nowhere'" in cli("export", "--folder", "Nowhere").stderr


def test_differences_common_to_all_imported_jobs_are_printed_once(cli):
    output = cli("import", "crontab", "-", "--dry-run", stdin="@daily a\nPATH=/bin\n@daily b\n@daily c").stdout
    assert (output.count("cron has no limit"), output.count("PATH is /usr")) == (1, 1)
    assert output.index("PATH is /usr") < output.index("b-") < output.index("Each of these 3 jobs:")


def test_crontab_import_fails_if_alerts_have_no_sender(cli, name):
    text, command = f"MAILTO=ops@example.com\n@daily {name}\n@reboot warm", ["import", "crontab", "-"]
    assert "The import would fail" in cli(*command, "--dry-run", stdin=text, exit_code=1).stderr
    preview = cli.json(*command, "--dry-run", "--no-alerts", stdin=text)
    assert (list(preview), preview["skipped"][0]["line"]) == (["jobs", "skipped"], 3)
    assert "--no-alerts" in cli(*command, stdin=text, exit_code=1).stderr
    assert "1 created" in cli(*command, "--no-alerts", stdin=text).stdout
    assert cli.json("jobs", "show", preview["jobs"][0]["name"])["state"] == "PAUSED"


def test_empty_crontab_is_reported(cli):
    assert "Standard input has no job lines" in cli("import", "crontab", "-", stdin="# none\n").stderr


def test_dry_run_output_updates_previously_imported_jobs(cli, name):
    text, command = f"PGPASSWORD=hunter2\n@daily {name}", ["import", "crontab", "-", "--folder", name]
    [job] = cli.json(*command, stdin=text)["jobs"]
    cli("jobs", "update", job["name"], "--no-use-account-home")
    jobs = cli.json(*command, "--dry-run", stdin=text)["jobs"]
    assert "hunter2" not in str(jobs)
    assert "1 changed" in cli("apply", "-", stdin=json.dumps({"jobs": jobs})).stdout
    assert cli.json("jobs", "show", job["name"])["scriptTarget"]["useAccountHome"]


def test_eventbridge_is_imported_with_the_users_own_credentials(cli, name):
    import boto3
    from moto import mock_aws

    role = "arn:aws:iam::123456789012:role/jobs"
    cli("apply", "-", stdin=json.dumps({"connections": [{"name": name, "kind": "aws", "roleArn": role}]}))
    with mock_aws():
        for suffix, expression in {"a": "rate(1 hour)", "b": "rate(7 minutes)"}.items():
            boto3.Session().client("scheduler").create_schedule(
                Name=name + suffix,
                ScheduleExpression=expression,
                FlexibleTimeWindow={"Mode": "OFF"},
                Target={"Arn": "arn:aws:sns:us-east-1:123456789012:news", "RoleArn": role},
            )
        output = cli("import", "eventbridge", "--connection", name).stdout
    assert f"Skipped {name}b: 'rate(7 minutes)'" in output
    assert cli.json("jobs", "show", f"{name}a")["awsTarget"]["action"] == "Publish"


def test_commands_do_not_import_heavy_libraries():
    code = "import sys, chalicelib.cli.commands.files, chalicelib.cli.commands.imports; print(*sys.modules)"
    assert not {"boto3", "pydantic", "yaml"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )
