import os
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.simulation.fault_profiles import FAULT_PROFILES
from tests.simulation.invariants import InvariantChecker, run_simulation
from tests.simulation.simulator import Simulator


@pytest.mark.parametrize("seed", [100, 101])
@pytest.mark.parametrize("profile_name", [name for name in FAULT_PROFILES if name != "large"])
def test_invariants_hold(profile_name, seed):
    checker = run_simulation(profile_name, seed)
    assert checker.violations == []
    assert checker.slot_counts.total()


def test_invariants_hold_with_large_batches():
    checker = InvariantChecker(
        Simulator(replace(FAULT_PROFILES["large"], job_count=60, duration_minutes=3), seed=100).run_to_completion()
    )
    assert checker.violations == []
    assert len(checker.simulator.calls) > 60


def test_seed_replays_identically_in_any_process():
    def replay_calls(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "permission races", "100"]
        output = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": hash_seed}, text=True)
        return [line for line in output.splitlines() if " SimulatedCall(" in line]

    assert replay_calls("1") == replay_calls("2") != []
