"""The simulation's parameters: documented AWS quotas, assumed durations, and values read from the template."""

from typing import NamedTuple

import app
from infra.template import load_overlay

# These values are from AWS's documentation.
PARTITION_WRITES_PER_SECOND = 1000
PARTITION_READS_PER_SECOND = 3000
NEW_TABLE_WRITES = 4000
NEW_TABLE_READS = 12_000
INITIAL_POLLERS = 5
POLLERS_ADDED_PER_SECOND = 300 / 60
ACCOUNT_CONCURRENCY = 1000
MEGABYTES_PER_CORE = 1769

# These values are assumptions, in seconds. CPU times are for a full core, and include the engine's own work.
LATENCY_RANGE_SECONDS = 0.005, 0.010
CPU_PER_REQUEST = 0.001
CPU_PER_ITEM_READ = 0.0001
CPU_PER_CALL = 0.0005
CALL_SECONDS = 0.1
COLD_START_SECONDS = 1.0
LOG_BYTES_PER_INVOCATION = 350
"""The size of Lambda's own START, END and REPORT log lines."""

TEMPLATE = load_overlay()
DEFAULT_SHARD_COUNT = TEMPLATE["Parameters"]["Shards"]["Default"]
MEMORY_MEGABYTES = {name: TEMPLATE["Resources"][name]["Properties"]["MemorySize"] for name in ("Tick", "Worker")}
[BATCH_SIZE] = (source.batch_size for source in app.app.event_sources if hasattr(source, "batch_size"))


class ScaleScenario(NamedTuple):
    """A set of jobs whose slots all fall on the same second, as with one shared cron expression, and the stack's
    capacity.
    """

    slot_count: int
    shards: int = DEFAULT_SHARD_COUNT
    write_capacity: int = NEW_TABLE_WRITES
    read_capacity: int = NEW_TABLE_READS
    sample_divisor: int = 1
    """The numbers of jobs, shards and pollers, and the throughput, are divided by this value in the simulation."""
