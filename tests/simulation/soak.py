"""Runs simulations on every core until a given number of slots is reached."""

import gc
import os
import time
from collections import Counter, defaultdict
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from itertools import count, cycle

from tests.simulation.fault_profiles import FAULT_PROFILES
from tests.simulation.invariants import run_simulation

_SMALL_RUNS_PER_LARGE_RUN = 12
"""A slot in a small simulation encounters far more faults, and takes about ten times as long to simulate."""


def _generate_cases():
    small_cases = zip(cycle([name for name in FAULT_PROFILES if name != "large"]), count())
    for seed in count():
        yield "large", seed
        for _ in range(_SMALL_RUNS_PER_LARGE_RUN):
            yield next(small_cases)


def _run_case(profile_name, seed):
    gc.disable()  # The journal only grows, and scanning it in repeated collections would add 25% to the run time.
    checker = run_simulation(profile_name, seed)
    counts = Counter(checker.slot_counts, seeds=1, calls=len(checker.simulator.calls))
    result = profile_name, seed, counts, checker.simulator.fault_counts, checker.violations
    del checker
    gc.collect()
    return result


def run_soak_test(target_slot_count):
    start_time, cases, core_count = time.monotonic(), _generate_cases(), os.cpu_count()
    counts_by_profile, fault_counts, slot_count, failure_count, running = defaultdict(Counter), Counter(), 0, 0, set()
    with ProcessPoolExecutor(core_count, initializer=gc.freeze) as pool:
        while running or slot_count < target_slot_count:
            while slot_count < target_slot_count and len(running) < core_count:
                running.add(pool.submit(_run_case, *next(cases)))
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for profile_name, seed, counts, injected_faults, violations in (future.result() for future in done):
                counts_by_profile[profile_name] += counts
                fault_counts += injected_faults
                slot_count += counts["run"] + counts["missed"]
                failure_count += bool(violations)
                if violations:
                    print(f"VIOLATION {violations[0]}\n  replay: python -m tests.simulation '{profile_name}' {seed}")
                if profile_name == "large":
                    print(
                        f"{slot_count:,} of {target_slot_count:,} slots after {time.monotonic() - start_time:.0f} s",
                        flush=True,
                    )

    print(f"\n{'Profile':16}{'Seeds':>8}{'Slots with a run':>18}{'Counted as missed':>19}{'Calls':>11}")
    for name, counts in [*sorted(counts_by_profile.items()), ("all", sum(counts_by_profile.values(), Counter()))]:
        print(f"{name:16}{counts['seeds']:8,}{counts['run']:18,}{counts['missed']:19,}{counts['calls']:11,}")
    print(
        "Faults:",
        ", ".join(f"{name.replace('_', ' ')} {fault_count:,}" for name, fault_count in sorted(fault_counts.items())),
    )
    print(
        f"{slot_count:,} slots in {time.monotonic() - start_time:.0f} s on {core_count} cores; "
        f"{failure_count} seeds violated an invariant"
    )
    return bool(failure_count)
