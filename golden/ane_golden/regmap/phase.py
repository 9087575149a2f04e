"""The phases that the engine takes each task through."""

from enum import IntEnum


class Phase(IntEnum):
    """Traces store these numbers, as `task.phase`, so a new phase takes a new one."""

    IDLE = 0
    START = 1
    FETCH = 2
    BARS = 3
    CHECK = 4
    PLAN = 5
    RUN = 6
    SETTLE = 7  # the bus bursts finish
    NEXT = 8
    REPORT = 9
