"""Co-simulation: the hardware under cocotb, compared bit for bit with the golden model."""

from ane_cosim.driver import (
    Bus,
    BusError,
    Driver,
    Event,
    FaultRecord,
    Hardware,
    Request,
    TaskCounters,
)
from ane_cosim.errors import LimitReached
from ane_cosim.host import DramTiming
from ane_cosim.progress import Progress
from ane_cosim.runner import RunResult, run, run_in
from ane_cosim.scoreboard import Mismatch
from ane_cosim.session import Session
from ane_cosim.tracing.request import Tracing

__all__ = [
    "Bus",
    "BusError",
    "DramTiming",
    "Driver",
    "Event",
    "FaultRecord",
    "Hardware",
    "LimitReached",
    "Mismatch",
    "Progress",
    "Request",
    "RunResult",
    "Session",
    "TaskCounters",
    "Tracing",
    "run",
    "run_in",
]
