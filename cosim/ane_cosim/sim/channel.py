"""The private pipe between a `Simulation` and the process that it started.

The parent sends a job, `(async function, arguments)`. The child answers with any number of
progress messages, then one result or exception. A closed pipe ends the child.
"""

import os
import traceback
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from multiprocessing.connection import Connection

from ane_cosim.sim.pins import Pins
from ane_golden import MismatchError

DESCRIPTOR_VARIABLE = "ANESIM_CHANNEL"


class MessageKind(Enum):
    PROGRESS = auto()
    RESULT = auto()
    RAISED = auto()


def connect() -> Connection:
    """The child's end."""
    return Connection(int(os.environ[DESCRIPTOR_VARIABLE]))


async def serve(channel: Connection, pins: Pins) -> None:
    """Run the parent's jobs until it has no more."""
    while True:
        job: Callable[..., Awaitable[object]]
        try:
            job, arguments = channel.recv()
        except EOFError:
            return
        try:
            channel.send((MessageKind.RESULT, await job(pins, *arguments)))
        except MismatchError as failure:
            channel.send((MessageKind.RAISED, failure))
        except Exception:
            channel.send((MessageKind.RAISED, RuntimeError(traceback.format_exc())))
