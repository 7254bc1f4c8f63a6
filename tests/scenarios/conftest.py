import logging

from tests.support.fakes import SimulatedCrashError

# The tasks of a crashed process are never awaited, and asyncio would log each as an error.
logging.getLogger("asyncio").addFilter(
    lambda record: not (record.exc_info and record.exc_info[0] is SimulatedCrashError)
)
