"""Renders the installation's metrics in the Prometheus text format. Every label has a fixed set of values."""

import math
from collections.abc import Mapping

from chalicelib.domain.common.errors import NotFoundError
from chalicelib.domain.runs.states import OPEN_STATES, RunState
from chalicelib.services.common.request_context import RequestContext
from chalicelib.services.system.health import get_health


class PrometheusText(str):
    content_type = "text/plain; version=0.0.4; charset=utf-8"


def get_metrics(context: RequestContext) -> PrometheusText:
    context.require_admin()
    if (totals := context.runtime.metrics.get_totals()) is None:
        raise NotFoundError("A stack keeps its metrics in CloudWatch; look in the namespace Slotwise.")
    ended_counts = {
        f'{{state="{state}"}}': totals.ended_run_counts.get(state, 0) for state in RunState if state not in OPEN_STATES
    }
    delivery_counts = {
        f'{{outcome="{outcome}"}}': totals.delivery_counts.get(outcome, 0) for outcome in ("delivered", "failed")
    }
    lateness_samples = {
        **{
            f'_bucket{{le="{"+Inf" if math.isinf(bound) else bound}"}}': count
            for bound, count in totals.lateness_buckets.items()
        },
        "_sum": totals.lateness_sum,
        "_count": totals.lateness_buckets[math.inf],
    }
    tick_age_seconds = get_health(context.runtime).last_tick_age_seconds
    return PrometheusText(
        _format_metric_family("runs_ended_total", "counter", "Runs that have ended.", ended_counts)
        + _format_metric_family(
            "deliveries_total", "counter", "Alerts that were delivered or given up.", delivery_counts
        )
        + _format_metric_family(
            "lateness_seconds", "histogram", "From when a first attempt was due to its launch.", lateness_samples
        )
        + _format_metric_family(
            "backlog_runs", "gauge", "Overdue runs that the last tick found.", {"": totals.backlog_count}
        )
        + _format_metric_family(
            "tick_age_seconds",
            "gauge",
            "Since the last heartbeat.",
            {} if tick_age_seconds is None else {"": tick_age_seconds},
        )
    )


def _format_metric_family(name: str, metric_type: str, help_text: str, samples: Mapping[str, float]) -> str:
    header = f"# HELP slotwise_{name} {help_text}\n# TYPE slotwise_{name} {metric_type}\n"
    return header + "".join(f"slotwise_{name}{suffix} {value}\n" for suffix, value in samples.items())
