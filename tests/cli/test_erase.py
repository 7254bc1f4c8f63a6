def test_erase_removes_a_deleted_jobs_definition(cli, name):
    cli("jobs", "create", name, "--url", "https://target.example/", "--body", "PLANTED")
    assert "delete it first" in cli("jobs", "erase", name, "--yes", exit_code=1).stderr
    cli("jobs", "delete", name)
    assert "PLANTED" in cli("audit", "--job", name, "--json").stdout
    cli("jobs", "erase", name, "--yes")
    assert "PLANTED" not in cli("audit", "--job", name, "--json").stdout
    assert "erased" in cli("jobs", "show", name, exit_code=1).stderr
