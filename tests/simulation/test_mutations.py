"""Tests that the simulation reports an invariant violation when any single guard is disabled."""

from functools import cache

import pytest

from tests.simulation import mutations
from tests.simulation.invariants import run_simulation

MAX_SEED_COUNT = 300
"""The number of seeds tried per mutation.

An engine change alters what a seed does; trying the following seeds then only costs time.
"""

CASES = [
    (mutations.disable_deterministic_run_ids, "slots", "races", 3),
    (mutations.disable_conditional_run_creation, "attempts", "outages", 4),
    (mutations.disable_cursor_write_ordering, "slots", "all faults", 7),
    (mutations.disable_cursor_read_ordering, "slots", "slow ticks", 864),
    (mutations.disable_atomic_job_edit, "slots", "races", 154),
    (mutations.disable_reclaim_version_change, "slots", "zones", 27),
    (mutations.disable_stale_claim_rewrite, "slots", "stale claims", 5),
    (mutations.disable_edit_time_lower_bound, "slots", "slow starts", 21),
    (mutations.disable_schedule_membership_check, "slots", "stale claims", 4),
    (mutations.disable_stale_jitter_check, "time", "jitters", 36),
    (mutations.disable_replaced_schedule_skip, "preconditions", "stale claims", 0),
    (mutations.disable_historical_zone_check, "slots", "zones", 16),
    (mutations.disable_historical_schedule_check, "slots", "all faults", 118),
    (mutations.disable_claim_on_edit, "time", "short ticks", 4),
    (mutations.disable_worker_claims, "time", "short ticks", 4),
    (mutations.disable_start_compare_and_set, "attempts", "all faults", 1),
    (mutations.disable_start_revalidation, "preconditions", "races", 24),
    (mutations.disable_unverified_start_rollback, "preconditions", "slow starts", 52),
    (mutations.disable_reread_before_rejection, "reporting", "locks", 15),
    (mutations.disable_job_lock, "attempts", "locks", 0),
    (mutations.disable_atomic_lock_write, "attempts", "locks", 6),
    (mutations.disable_lost_attempt_lock_release, "reporting", "all faults", 6),
    (mutations.disable_lambda_deadline_check, "attempts", "leases", 0),
    (mutations.disable_result_attempt_check, "attempts", "leases", 2),
    (mutations.disable_atomic_health_write, "reporting", "locks", 74),
    (mutations.disable_lease_expiry_stop, "attempts", "leases", 16),
    (mutations.disable_result_write_retry, "attempts", "locks", 0),
    (mutations.disable_atomic_reconciliation, "slots", "outages", 13),
    (mutations.disable_late_slot_marking, "slots", "frozen ticks", 8),
    (mutations.disable_started_run_marking, "slots", "frozen starts", 26),
    (mutations.disable_counted_slot_check, "slots", "frozen ticks", 38),
    (mutations.disable_earlier_outage_check, "slots", "two frozen ticks", 46),
    (mutations.disable_early_reconciliation, "slots", "late claims", 112),
    (mutations.disable_clock_read_ordering, "slots", "two frozen ticks", 114),
    (mutations.disable_reconciliation_on_edit, "slots", "outages", 2),
    (mutations.disable_run_authorization, "rights", "permission races", 2),
    (mutations.disable_scope_expansion_pause, "rights", "permission races", 2),
]


@cache
def find_unmutated_violations(profile_name, seed):
    return run_simulation(profile_name, seed).violations


@pytest.mark.parametrize(
    ("mutation", "invariant", "profile_name", "first_seed"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_mutation_violates_invariant(mutation, invariant, profile_name, first_seed):
    for seed in range(first_seed, first_seed + MAX_SEED_COUNT):
        with mutation():
            violations = dict(run_simulation(profile_name, seed).violations)
        assert "errors" not in violations, "the mutation no longer applies to the engine"
        if invariant in violations:
            print(f"{mutation.__name__} is caught by seed {seed}: {violations[invariant]}")
            assert find_unmutated_violations(profile_name, seed) == []
            return
    pytest.fail("no seed detected the mutation")
