def test_load_reports_crowded_minute_and_applies_suggestions(cli, name):
    for index in range(21):
        cli("jobs", "create", f"{name}-{index}", "--url", "https://target.example", "--schedule", "17 3 * * *")
    output = cli("load").stdout
    assert "03:17  21" in output
    assert "22 3 * * *" in output
    cli("load", "--apply", exit_code=1)
    cli("load", "--apply", "--yes")
    assert cli.json("load")["crowded"] == []
    for index in range(21):
        cli("jobs", "delete", f"{name}-{index}", "--yes")
