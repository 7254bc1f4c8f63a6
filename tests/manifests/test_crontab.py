import os
import subprocess

import pytest

from chalicelib.domain.targets.script_source import parse_shebang
from tests.manifests.api_actions import apply_manifest

CRONTAB = r"""# Chores
MAILTO=ops@example.com, root
SITE=east
CRON_TZ='Europe/Lisbon'
15 3 * * *	cd /srv && /opt/bin/dump --day $(date +\%F)

SITE = west
MAILTO=""
  0 7 * * mon-FRI   tally "$SITE"
@reboot warm
@monthly sweep
@monthly sweep
0 25 * * * never
nonsense
CRON_TZ=Mars/Olympus
@daily lost"""


def convert_crontab(harness, text, **options):
    return harness.admin.post("/import/crontab", {"text": text, **options})


def test_variables_apply_to_subsequent_lines(sqlite_harness):
    result = convert_crontab(sqlite_harness, CRONTAB)
    assert [
        (job["schedule"], job["scriptTarget"]["env"]["SITE"], job["alert"]["emails"]) for job in result["jobs"]
    ] == [
        ("15 3 * * *", "east", ["ops@example.com"]),
        ("0 7 * * mon-FRI", "west", []),
        *[("@monthly", "west", [])] * 2,
    ]
    dump_job = result["jobs"][0]
    assert dump_job["scriptTarget"]["code"] == "cd /srv && /opt/bin/dump --day $(date +%F)"
    assert (dump_job["name"][:5], dump_job["timeZone"]) == ("dump-", "Europe/Lisbon")
    assert "MAILTO names root" in " ".join(result["differences"][dump_job["name"]])
    assert [entry["line"] for entry in result["skipped"]] == [10, 13, 14, 16]
    assert result["sources"][dump_job["name"]] == "line 5"
    assert convert_crontab(sqlite_harness, "\ufeff" + CRONTAB.replace("\n", "\r\n")) == result


def test_lines_in_wrong_crontab_format_are_skipped(sqlite_harness):
    for text, is_system, reason in [
        ("17 * * * * root\tcd / && run-parts /etc/cron.hourly", False, "with --system"),
        ("0 2 * * * /opt/dump all", True, "without --system"),
        ("@weekly tidy --all", True, "without --system"),
        ("0 0 12 * * ? report", False, "sixth field"),
        ("@reboot warm", True, "keep the line in cron"),
    ]:
        result = convert_crontab(sqlite_harness, text, system=is_system)
        assert result["jobs"] == []
        assert reason in result["skipped"][0]["reason"]


def test_job_is_named_after_main_program(sqlite_harness):
    commands = ["[ -x /opt/dump ] && /opt/dump", ". ~/.profile; dump", "(cd /srv && A=1 ./dump)", "test -e x || .dump"]
    jobs = convert_crontab(sqlite_harness, "".join(f"@daily {command}\n" for command in commands))["jobs"]
    assert [job["name"][:-7] for job in jobs] == ["dump"] * 4


def test_time_zone_affects_derived_job_name(sqlite_harness):
    tokyo_job, utc_job = (
        convert_crontab(sqlite_harness, f"CRON_TZ={zone}\n@daily a")["jobs"][0] for zone in ("Asia/Tokyo", "UTC")
    )
    assert tokyo_job["name"] != utc_job["name"]


def test_jobs_are_imported_once_paused_with_cron_semantics(harness):
    harness.configure_environment()
    jobs = convert_crontab(harness, "5 4 * * 7 backup weekly --full", system=True, environment="local", folder="Cron")[
        "jobs"
    ]
    apply_manifest(harness.admin, jobs, createOnly=True)
    job = harness.admin.patch(f"/jobs/{jobs[0]['name']}", {"description": "edited"})

    assert (job["state"], job["folder"], job["scriptTarget"]["code"]) == ("PAUSED", "Cron", "weekly --full")
    assert (job["runMissedJob"], job["onlyOneInstance"], job["responseTimeOut"]) == (False, False, "7d")
    assert apply_manifest(harness.admin, jobs, createOnly=True) == []


@pytest.mark.parametrize(
    ("text", "output"),
    [
        ("@daily cat%one $HOME `x`%END%100\\%", "one $HOME `x`\nEND\n100%\n"),
        ("@daily true; cat # a remark%one%", "one\n"),
        ("@daily printf '\\%s\\n' 5\\%", "5%\n"),
        ("SHELL=/bin/echo\n@daily a 'b'", "-c a 'b'\n"),
        ("SHELL=/bin/bash\n@daily [[ a ]] && echo {1..2} 'x' && cat%in", "1 2 x\nin\n"),
    ],
)
def test_generated_script_is_equivalent_to_crontab_line(sqlite_harness, tmp_path, text, output):
    code = convert_crontab(sqlite_harness, text)["jobs"][0]["scriptTarget"]["code"]
    (tmp_path / "main.sh").write_text(code)
    command = [*(parse_shebang(code) or ["sh"]), "main.sh"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True, stdin=subprocess.DEVNULL) == output


def test_only_lines_with_unescaped_percent_are_flagged(sqlite_harness):
    result = convert_crontab(sqlite_harness, "@daily echo backup-$(date +%F).tar\n@daily echo backup-$(date +\\%F).tar")
    truncated, escaped = (" ".join(notes) for notes in result["differences"].values())
    assert "An unescaped % ends the command after 'echo backup-$(date +'" in truncated
    assert "unescaped" not in escaped


def test_credentials_affect_neither_names_nor_notes(sqlite_harness):
    template = "API_TOKEN={0}\nSHELL=/bin/bash\n@daily PGPASSWORD='{0}' dump %F\nexport DB_PASSWORD={0}"
    first, second = (convert_crontab(sqlite_harness, template.format(secret)) for secret in ("hunter2", "swordfish"))
    assert (first["differences"], first["skipped"]) == (second["differences"], second["skipped"])
    apply_manifest(sqlite_harness.admin, first["jobs"], createOnly=True)
    assert "hunter2" not in str(sqlite_harness.get_job(first["jobs"][0]["name"]))


def test_password_that_looks_like_a_reference_reaches_the_command(sqlite_harness):
    [job] = convert_crontab(sqlite_harness, "PGPASSWORD=a${B}c\n@daily test \"$PGPASSWORD\" = 'a${B}c'")["jobs"]
    apply_manifest(sqlite_harness.admin, [job], createOnly=True)
    assert sqlite_harness.run_job(job["name"])["state"] == "SUCCEEDED"


def test_system_line_runs_as_its_user_and_never_silently_as_root(sqlite_harness, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    sqlite_harness.admin.post("/environments", {"name": "web", "osUser": "www-data"})
    text = "@daily root rotate\n@daily www-data expire\n@daily postgres vacuum"

    result = convert_crontab(sqlite_harness, text, system=True)
    assert [job["scriptTarget"]["environment"] for job in result["jobs"]] == ["local", "web"]
    assert "its user is 'postgres', but it would run as root" in result["skipped"][0]["reason"]

    result = convert_crontab(sqlite_harness, text, system=True, environment="local")
    assert [job["scriptTarget"]["environment"] for job in result["jobs"]] == ["local"] * 3
    assert "in place of 'postgres'" in result["differences"][result["jobs"][2]["name"]][0]
