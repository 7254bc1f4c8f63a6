"""Simulation profiles: the size of the installation, the users' actions, and the rate of each fault."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple

from chalicelib.domain.runs.run import CLAIM_LOOKAHEAD
from chalicelib.ports.queue import LEAD_SECONDS
from chalicelib.wiring import local_backend
from chalicelib.wiring.server import tick_loop

EDIT_ACTIONS = ("change_schedule", "change_schedule", "pause_job", "resume_job", "resume_job")
ALL_ACTIONS = (
    *EDIT_ACTIONS,
    "change_time_zone",
    "change_url",
    "run_job",
    "cancel_run",
    "delete_job",
    "deactivate_user",
    "revoke_grants",
    "restore_access",
    "restore_access",
)


class TargetedFault(NamedTuple):
    """A fault injected at one specific point, which a fault that can occur at any call would rarely hit."""

    injection_point: str
    """`before` or `after` the write of a `claim` or a `start`, or `before cursor read`."""
    probability: float
    freeze_range: tuple | None = None
    """The minimum and maximum duration of the freeze in seconds. If None, the process crashes."""


@dataclass(frozen=True)
class FaultProfile:
    job_count: int = 4
    group_count: int = 1
    duration_minutes: int = 15
    interval_minutes: tuple = (1, 1, 2, 4, 7)
    """The schedule intervals from which each job's interval is chosen."""
    single_instance_ratio: float = 0.4
    jitter_ratio: float = 0.1
    jitter_choices: tuple = (0, 50)
    """The jitter values, in seconds, from which an edit chooses."""
    actions: tuple = ALL_ACTIONS
    actions_per_minute: float = 2
    failed_call_ratio: float = 0.25
    slow_call_ratio: float = 0.2
    ticks_per_minute: int = 2
    tick_budget_seconds: float = 50
    lease_seconds: float = 60
    batch_size: int = 3
    """The maximum number of ids in one message."""

    # The timing of claims and messages. The defaults are those of AWS.
    lead_seconds: int = LEAD_SECONDS
    claim_lookahead: timedelta = CLAIM_LOOKAHEAD
    new_job_lookahead: timedelta = CLAIM_LOOKAHEAD
    claim_locally: bool = False

    # Upper bounds, in seconds.
    latency_seconds: float = 0.01
    skew_seconds: float = 0
    index_lag_seconds: float = 0
    freeze_seconds: tuple = (1, 3, 10, 100, 300)
    freezable_roles: tuple = ("tick", "worker", "request")
    """The process roles that can be frozen at any call."""
    targeted_faults: tuple = ()
    has_extreme_skew: bool = False
    """If True, every clock is ahead or behind by the full `skew_seconds`."""

    # Probabilities per port call, message or tick.
    crash_rate: float = 0
    freeze_rate: float = 0
    disconnect_rate: float = 0
    throttle_rate: float = 0
    lost_reply_rate: float = 0
    bad_message_rate: float = 0
    lost_tick_rate: float = 0

    # Probabilities per minute. An outage stops ticks and message delivery; a blackout makes the store and queue
    # unavailable.
    outage_rate: float = 0
    blackout_rate: float = 0

    @property
    def is_fault_free(self):
        call_faults = (
            self.crash_rate,
            self.freeze_rate,
            self.disconnect_rate,
            self.throttle_rate,
            self.lost_reply_rate,
            self.bad_message_rate,
        )
        other_faults = (
            self.skew_seconds,
            self.index_lag_seconds,
            self.outage_rate,
            self.blackout_rate,
            self.lost_tick_rate,
            self.targeted_faults,
        )
        return self.latency_seconds <= 0.01 and not any([*call_faults, *other_faults])


FAULT_FREE = FaultProfile()
ALL_FAULTS = FaultProfile(
    duration_minutes=25,
    latency_seconds=0.2,
    skew_seconds=5,
    index_lag_seconds=20,
    crash_rate=0.004,
    freeze_rate=0.006,
    disconnect_rate=0.002,
    throttle_rate=0.02,
    lost_reply_rate=0.03,
    bad_message_rate=0.2,
    outage_rate=0.06,
    blackout_rate=0.1,
)
RACES = FaultProfile(
    job_count=2,
    group_count=0,
    actions=EDIT_ACTIONS,
    actions_per_minute=3,
    latency_seconds=0.3,
    freeze_rate=0.03,
    freeze_seconds=(2, 5, 10),
)
SKEWED_CLOCKS = FaultProfile(
    job_count=5,
    group_count=0,
    interval_minutes=(1,),
    single_instance_ratio=0,
    failed_call_ratio=0,
    slow_call_ratio=0,
    ticks_per_minute=1,
    skew_seconds=45,
    freeze_seconds=(15, 30),
)
EXTREME_SKEW = replace(
    SKEWED_CLOCKS, job_count=2, duration_minutes=12, jitter_ratio=0, actions_per_minute=0, has_extreme_skew=True
)

FAULT_PROFILES = {
    "fault-free": FAULT_FREE,
    "short ticks": replace(FAULT_FREE, tick_budget_seconds=0.001, actions=EDIT_ACTIONS, duration_minutes=8),
    "permission races": replace(
        RACES,
        job_count=3,
        group_count=1,
        duration_minutes=10,
        actions=(*ALL_ACTIONS, "change_url", "change_url", "run_job"),
    ),
    "all faults": ALL_FAULTS,
    "skewed": replace(ALL_FAULTS, skew_seconds=45),
    "serve": replace(
        ALL_FAULTS,
        duration_minutes=8,
        skew_seconds=0,  # One machine has one clock, and SQLite updates its indexes in the same transaction.
        index_lag_seconds=0,
        ticks_per_minute=round(60 / tick_loop._TICK_INTERVAL),
        tick_budget_seconds=tick_loop._TICK_BUDGET.total_seconds(),
        lead_seconds=local_backend._LEAD_SECONDS,
        claim_lookahead=tick_loop._CLAIM_LOOKAHEAD,
        new_job_lookahead=local_backend._NEXT_TICK_DELAY,
        claim_locally=True,
    ),
    "races": RACES,
    "slow ticks": replace(
        SKEWED_CLOCKS,
        actions=("change_schedule",),
        interval_minutes=(1, 1, 7),
        freezable_roles=("tick",),
        freeze_rate=0.2,
    ),
    "zones": replace(
        SKEWED_CLOCKS,
        actions=("change_time_zone",),
        interval_minutes=(2,),
        freezable_roles=("worker",),
        freeze_rate=0.15,
        batch_size=1,
    ),
    "frozen ticks": replace(
        SKEWED_CLOCKS,
        job_count=3,
        duration_minutes=25,
        actions_per_minute=0,
        freezable_roles=("tick",),
        freeze_rate=0.08,
        freeze_seconds=(900,),
        outage_rate=0.3,
    ),
    "outages": replace(
        RACES,
        duration_minutes=40,
        actions_per_minute=0.3,
        interval_minutes=(1,),
        outage_rate=0.2,
        crash_rate=0.02,
        freeze_rate=0.02,
        freeze_seconds=(300, 500),
    ),
    "locks": FaultProfile(
        group_count=0,
        duration_minutes=8,
        interval_minutes=(1,),
        single_instance_ratio=1,
        slow_call_ratio=0.6,
        throttle_rate=0.05,
        bad_message_rate=0.2,
    ),
    "leases": FaultProfile(
        group_count=0,
        duration_minutes=8,
        interval_minutes=(1,),
        actions_per_minute=0,
        slow_call_ratio=0.7,
        lease_seconds=15,
        ticks_per_minute=4,
        freeze_rate=0.004,
        freeze_seconds=(40, 60),
        disconnect_rate=0.006,
        blackout_rate=0.4,
    ),
    "late claims": replace(
        EXTREME_SKEW,
        duration_minutes=30,
        lost_tick_rate=0.6,
        targeted_faults=(TargetedFault("before claim", 0.9, (200, 330)),),
    ),
    "two frozen ticks": replace(
        EXTREME_SKEW,
        duration_minutes=30,
        lost_tick_rate=0.6,
        targeted_faults=(
            TargetedFault("before claim", 0.9, (330, 450)),
            TargetedFault("after claim", 0.9),
            TargetedFault("before cursor read", 0.3, (270, 390)),
        ),
    ),
    "stale claims": replace(
        EXTREME_SKEW,
        actions=("change_schedule", "change_jitter"),
        actions_per_minute=2,
        interval_minutes=(1, 1, 2),
        ticks_per_minute=2,
        bad_message_rate=0.5,
        targeted_faults=(TargetedFault("before claim", 0.7, (20, 90)),),
    ),
    "jitters": replace(
        EXTREME_SKEW,
        job_count=1,
        duration_minutes=25,
        actions=("change_jitter",),
        actions_per_minute=1,
        jitter_choices=(0, 300),
        lost_tick_rate=0.5,
        targeted_faults=(TargetedFault("before claim", 1, (40, 100)),),
    ),
    "slow starts": replace(
        EXTREME_SKEW,
        duration_minutes=6,
        actions=("change_jitter",),
        actions_per_minute=3,
        throttle_rate=0.04,
        targeted_faults=(TargetedFault("before start", 0.4, (5, 40)), TargetedFault("after start", 0.7, (5, 40))),
    ),
    "frozen starts": replace(
        EXTREME_SKEW,
        lease_seconds=600,
        actions=("change_description",),
        actions_per_minute=1,
        lost_tick_rate=0.6,
        batch_size=1,
        targeted_faults=(TargetedFault("before start", 0.6, (400, 600)), TargetedFault("after start", 0.8, (250, 500))),
    ),
    "large": replace(
        ALL_FAULTS,
        job_count=250,
        group_count=1,
        duration_minutes=120,
        interval_minutes=(1, 1, 1, 1, 1, 1, 2),
        single_instance_ratio=0.02,
        failed_call_ratio=0.01,
        slow_call_ratio=0.002,
        batch_size=125,
        jitter_ratio=0.005,
        ticks_per_minute=1,
        latency_seconds=0.02,
        crash_rate=0.0003,
        freeze_rate=0.0003,
        disconnect_rate=0.0002,
        throttle_rate=0.0005,
        lost_reply_rate=0.002,
        bad_message_rate=0.02,
        outage_rate=0.02,
        blackout_rate=0.03,
    ),
}
