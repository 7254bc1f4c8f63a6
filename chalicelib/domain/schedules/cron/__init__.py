"""Five-field cron expressions with Debian's semantics, plus `L` and `5#2`.

Slotwise has its own implementation for two reasons:

- Slots must follow Debian's rules at UTC offset transitions. When Europe/Berlin repeats an hour, croniter 8.0.1 returns
  `30 2 * * *` twice, so a daily job would run twice.
- Missed-slot reconciliation and the load forecast count the slots of long ranges. This package does so per day, whereas
  croniter iterates over every slot.

tests/domain/test_cron_against_croniter.py checks that both agree on wall time, where no transition occurs.
"""
