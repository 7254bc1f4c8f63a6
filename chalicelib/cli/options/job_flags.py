"""The flags that set a job's fields or filter the job list."""

from chalicelib.cli.options.crud_commands import DESCRIPTION_FLAG
from chalicelib.cli.options.flags import Flag, build_pair_parser, parse_integer
from chalicelib.cli.options.target_flags import TARGET_FLAGS

TIME_ZONE_FLAG = Flag("--time-zone -z ZONE", "timeZone", "An IANA name; the installation's by default.")

SCHEDULE = [
    Flag("--schedule -s CRON", "schedule", "Five-field cron, such as '30 6 * * 1-5'."),
    Flag("--at TIME", "runAt", "Run once at this time, such as 2030-01-31T09:00:00+01:00."),
    TIME_ZONE_FLAG,
    Flag("--once/--repeat", "oneTimeLaunch", "Run at the first match only."),
    Flag("--not-before TIME", "startNoEarlierTime", "No slot before this."),
    Flag("--not-after TIME", "startNoLaterTime", "No slot after this."),
    Flag("--catch-up/--no-catch-up", "runMissedJob", "After an outage, run the latest missed slot."),
    Flag("--one-at-a-time/--overlap", "onlyOneInstance", "Start no run while another is in progress."),
    Flag("--on-overlap RULE", "onOverlap", "With --one-at-a-time: skip, queue (one slot) or replace (the run)."),
    Flag("--jitter DURATION", "jitter", "Start up to this long after the slot, by the same amount each time."),
    Flag("--skip-calendar NAME...", "skipCalendars", "Skip this calendar's slots. Give the whole list; '' is none."),
    Flag("--scheduled-engine NAME", "scheduledEngine", "Flow: the engine for scheduled and group runs."),
]

JOB = [
    *TARGET_FLAGS,
    *SCHEDULE,
    DESCRIPTION_FLAG,
    Flag("--folder PATH", "folder", "Such as Reports/Daily; naming one creates it."),
    Flag("--label -l KEY=VALUE...", "labels", "A label; may be repeated.", build_pair_parser("=")),
    Flag(
        "--max-attempts N",
        "retryPolicy.maxAttempts",
        "The total number of attempts; 1, the default, never retries.",
        parse_integer,
    ),
    Flag("--retry-delay DURATION", "retryPolicy.startRetryDuration", "The delay before the first retry, such as 10s."),
    Flag("--timeout DURATION", "responseTimeOut", "The timeout of an attempt, such as 90s or 5m."),
    Flag("--async/--no-async", "async", "The target reports its outcome later, by callback."),
    Flag("--alert EMAIL...", "alert.emails", "Whom to alert on failure; may be repeated. '' is nobody."),
    Flag("--alert-after N", "alert.afterFailures", "Alert after this many failures in a row.", parse_integer),
    Flag("--alert-late-after DURATION", "alert.lateAfter", "Alert if no run has succeeded this long after a slot."),
    Flag("--alert-connection NAME", "alert.connection", "Send alerts through this SMTP connection."),
]

CREATE_ONLY = [
    Flag("--paused", "paused", "Create it paused."),
    Flag("--external-id ID", "externalId", "An idempotency key, so that this command is safe to repeat."),
]

FILTERS = [
    Flag("--search -q WORDS", "q", "Words in the name or description."),
    Flag("--state STATE", "state", "ENABLED, PAUSED or DONE.", str.upper),
    Flag("--kind KIND", "kind", "The kind of target, such as http."),
    Flag("--folder PATH", "folder", "This folder and all below it."),
    Flag("--author USER", "author", "The user whose permissions the schedule uses."),
    Flag("--label -l KEY[=VALUE]...", "label", "May be repeated; all must match."),
    Flag("--failing/--not-failing", "failing", "Only jobs that are failing, or only the others."),
]
