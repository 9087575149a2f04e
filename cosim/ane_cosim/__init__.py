"""Co-simulation: the hardware under cocotb, compared bit for bit with the golden model."""

from ane_cosim.driver import Bus, Driver, Request, TaskCounters
from ane_cosim.errors import LimitReached
from ane_cosim.host import DramTiming
from ane_cosim.progress import Progress
from ane_cosim.runner import RunResult, run, run_in
from ane_cosim.session import Session
from ane_cosim.waves.request import Tracing

__all__ = [
    "Bus",
    "DramTiming",
    "Driver",
    "LimitReached",
    "Progress",
    "Request",
    "RunResult",
    "Session",
    "TaskCounters",
    "Tracing",
    "run",
    "run_in",
]
