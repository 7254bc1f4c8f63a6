"""Runs the simulation.

`python -m tests.simulation SLOTS` runs a soak test on every core. `python -m tests.simulation PROFILE SEED` replays one
simulation.
"""

import sys

from tests.simulation.invariants import run_simulation
from tests.simulation.soak import run_soak_test


def replay_simulation(profile_name, seed):
    checker = run_simulation(profile_name, seed)
    events = [
        (event_time, f"{key.partition} {key.sort} {body}") for event_time, key, body in checker.simulator.store.journal
    ]
    events += [
        (operation.start_time, str(operation))
        for operation in checker.simulator.calls + checker.simulator.workload.requests
    ]
    for event_time, text in sorted(events, key=lambda event: event[0]):
        print(f"{event_time:9.3f} {text}")
    for invariant, text in checker.violations:
        print(f"BROKEN {invariant}: {text}")
    return bool(checker.violations)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [slots]:
            sys.exit(run_soak_test(int(slots)))
        case [profile_name, seed]:
            sys.exit(replay_simulation(profile_name, int(seed)))
        case _:
            sys.exit(__doc__)
