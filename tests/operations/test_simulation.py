import pytest

from bench.aws.pricing import READ_UNITS, WRITE_UNITS
from bench.aws.simulation import quotas
from bench.aws.simulation.quotas import ScaleScenario
from bench.aws.simulation.stack_model import simulate_stack
from bench.aws.simulation.virtual_clock import VirtualRateLimiter
from bench.suites import aws_cost, aws_scale


def test_rate_limit_delays_excess_requests():
    rate = VirtualRateLimiter(1000)
    assert [rate.reserve_capacity(amount, 5) for amount in (50, 2000, 100)] == pytest.approx([5.05, 7.05, 7.15])
    assert rate.reserve_capacity(1, 2.05) == 2.05


def test_modelled_run_usage_matches_metered_usage():
    with simulate_stack(ScaleScenario(0)) as idle:
        idle_usage = idle.run_next_period().usage
    with simulate_stack(ScaleScenario(1)) as stack:
        usage = stack.run_next_period().usage
    metered_usage = aws_cost.measure_usage(job_count=1).run
    assert [usage[name] - idle_usage[name] for name in (WRITE_UNITS, READ_UNITS)] == [
        metered_usage[WRITE_UNITS],
        metered_usage[READ_UNITS],
    ]


def test_quotas_increase_start_lateness(monkeypatch):
    def measure_max_lateness(**scenario):
        return aws_scale.simulate_lateness(ScaleScenario(200, **scenario))["latest start, s"]

    assert 0 < measure_max_lateness() < 1.5 < measure_max_lateness(write_capacity=100)
    monkeypatch.setattr(quotas, "CPU_PER_REQUEST", 0.01)
    assert measure_max_lateness() > 200 * 0.01
