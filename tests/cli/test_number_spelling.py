"""Numbers in a JSON body keep their spelling through flags, job files and exports."""

import pytest

BODY = '{"price":10.50,"rate":1e3}'


def get_sent_body(cli, name, target):
    cli("jobs", "run", name, "--wait")
    return target.calls[-1].body.decode()


@pytest.mark.parametrize("flags", [("--body", BODY), ("--set", f"httpTarget.body={BODY}")], ids=["body", "set"])
def test_flags_keep_the_spelling(cli, name, target, flags):
    cli("jobs", "create", name, "--url", target.url, *flags)
    assert get_sent_body(cli, name, target) == BODY
    for output in cli("jobs", "show", name).stdout, cli("jobs", "show", name, "--json").stdout:
        assert "10.50" in output
        assert "number:" not in output


@pytest.mark.parametrize("export_flags", [(), ("--json",)], ids=["yaml", "json"])
def test_job_file_and_its_export_keep_the_spelling(cli, name, target, tmp_path, export_flags):
    file = tmp_path / "jobs.yaml"
    http_target = f'{{url: "{target.url}", body: {{price: 10.50, rate: 1e3}}}}'
    file.write_text(f"jobs:\n- name: {name}\n  folder: {name}\n  httpTarget: {http_target}\n")
    cli("apply", file)
    assert get_sent_body(cli, name, target) == BODY

    file.write_text(cli("export", "--folder", name, *export_flags).stdout)
    cli("jobs", "delete", name, "--yes")
    cli("apply", file)
    assert get_sent_body(cli, name, target) == BODY
