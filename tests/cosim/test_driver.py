"""The driver's accesses, against the addresses and values that the Linux driver uses."""

import asyncio

import pytest

from ane_cosim import Driver, Request
from ane_golden import InputError

QUEUE4 = 0x21000 + 4 * 0x148


class Recorder:
    """Registers that hold their value, and an engine that is done after one pause."""

    def __init__(self):
        self.values, self.log = {}, []

    async def read(self, address):
        self.log.append(("read", address))
        return self.values.get(address, 0)

    async def write(self, address, value):
        self.log.append(("write", address, value))
        self.values[address] = value

    async def pause(self):
        self.values |= {0x20054: 1, 0x20014: 1, 0x20018: 4 << 24 | 3, 0x2001C: 1234}


def test_enable():
    bus = Recorder()
    asyncio.run(Driver(bus).enable())
    priorities = enumerate([1, 2, 3, 4, 5, 6, 0x1E, 0x1F])
    assert bus.log == [
        ("read", 0x2000C),
        ("write", 0x2000C, 0x1000),
        *(("write", 0x21010 + 0x148 * queue, priority) for queue, priority in priorities),
        ("write", 0x20068, 0x4000000),
        ("write", 0x20070, 6),
    ]


def test_execute():
    bus, bars = Recorder(), [0x4000 * index for index in range(32)]
    request = Request(address=0x8000, words=157, tasks=3, bars=bars, network_id=0x40)
    event = asyncio.run(Driver(bus).execute(request))
    assert (event.queue, event.tasks, event.cycles) == (4, 3, 1234)
    assert bus.log == [
        ("write", QUEUE4, 1),
        *(("write", QUEUE4 + 0x20 + 4 * index, bar) for index, bar in enumerate(bars)),
        ("write", QUEUE4 + 0x130, 156 << 16),
        ("write", QUEUE4 + 0x134, 0x8000),
        ("write", QUEUE4 + 0xA0, 0x4001),
        ("read", QUEUE4 + 0x134),
        ("write", 0x20000, 0x8000),
        ("read", QUEUE4 + 0x130),
        ("write", 0x20004, 156 << 16 | 3),
        ("write", 0x20008, 0x405),
        *[("read", 0x20054)] * 2,
        *(("read", address) for address in range(0x20014, 0x20028, 4)),
        ("read", 0x2006C),
        ("write", 0x2006C, 2),
        ("read", 0x20028),
        ("write", QUEUE4, 0),
    ]


def test_no_ninth_queue():
    bus = Recorder()
    with pytest.raises(InputError, match="8 queues"):
        asyncio.run(Driver(bus).execute(Request(address=0, words=10, tasks=1, bars=[], queue=8)))
    assert not bus.log
