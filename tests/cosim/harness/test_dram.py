"""The DRAM model's timing is what every cycle count in the docs rests on."""

from dataclasses import dataclass, field

import pytest

from ane_cosim.sim.design import Design
from ane_cosim.sim.pins import reset
from ane_cosim.sim.simulation import Simulation
from ane_cosim.sim.tools import find_simulator

BUS = 8
BASE = 0xF000_0000
IMAGE = bytes(index * 7 % 251 for index in range(8192))
END = BASE + len(IMAGE)
OKAY, DECERR = 0, 3


@dataclass
class Seen:
    requested: list = field(default_factory=list)
    beats: list = field(default_factory=list)
    acknowledged: list = field(default_factory=list)
    violation: int = 0
    idle: int = 0
    image: bytes = b""


async def traffic(pins, reads=(), writes=(), bandwidth=BUS, stalled_until=0, cycles=300):
    """Offers `reads` (address, beats) and `writes` (address, strobes of each beat) at full rate."""
    await reset(pins)
    await pins.load(IMAGE, BUS)
    pins.set(dram_base=BASE, dram_latency=40, dram_bandwidth=bandwidth, m_axi_bready=1)
    pins.set(m_axi_arsize=3, m_axi_arburst=1, m_axi_awsize=3, m_axi_awburst=1)
    waiting = {
        "ar": [{"addr": at, "len": n - 1, "id": i % 4} for i, (at, n) in enumerate(reads)],
        "aw": [{"addr": at, "len": len(strobes) - 1} for at, strobes in writes],
        "w": [
            {"data": 2**64 - 1, "strb": strobe, "last": int(n == len(strobes))}
            for _, strobes in writes
            for n, strobe in enumerate(strobes, 1)
        ],
    }
    names = ["arready", "awready", "wready", "rvalid", "rdata", "rresp", "rlast", "rid"]
    names += ["bvalid", "bresp"]
    seen = Seen()
    for cycle in range(cycles):
        for channel, queue in waiting.items():
            ports = {"valid": int(bool(queue)), **(queue[0] if queue else {})}
            pins.set(**{f"m_axi_{channel}{port}": value for port, value in ports.items()})
        pins.set(m_axi_rready=int(cycle >= stalled_until))
        now = dict(zip(names, await pins.tick(*(f"m_axi_{n}" for n in names)), strict=True))
        for channel, queue in waiting.items():
            if queue and now[f"{channel}ready"]:
                queue.pop(0)
                seen.requested += [cycle] * (channel == "ar")
        if now["rvalid"] and cycle >= stalled_until:
            seen.beats.append(now | {"cycle": cycle})
        if now["bvalid"]:
            seen.acknowledged.append((cycle, now["bresp"]))
    seen.violation, seen.idle = await pins.tick("dram_violation", "dram_idle")
    seen.image = await pins.dump()
    return seen


async def traffic_by_keyword(pins, keywords):
    return await traffic(pins, **keywords)


@pytest.fixture(scope="module", params=["verilator", "icarus", "amaranth"])
def dram(request):
    design = Design("ane_cosim.harness.dram:Dram", (BUS,))
    with Simulation(design, find_simulator(request.param)) as simulation:
        yield lambda **keywords: simulation.call(traffic_by_keyword, keywords, seconds=120)


def data_of(seen):
    return b"".join(beat["rdata"].to_bytes(BUS, "little") for beat in seen.beats)


def test_single_beats_come_one_a_cycle_after_40(dram):
    seen = dram(reads=[(BASE + BUS * index, 1) for index in range(100)])
    assert seen.requested == list(range(100))
    assert [beat["cycle"] for beat in seen.beats] == list(range(40, 140))
    assert [beat["rid"] for beat in seen.beats] == [index % 4 for index in range(100)]
    assert data_of(seen) == IMAGE[: 100 * BUS]
    assert seen.idle and not seen.violation


def test_bursts_queue_while_the_master_stalls(dram):
    seen = dram(reads=[(BASE + 2 * BUS * index, 2) for index in range(80)], stalled_until=100)
    assert seen.requested == list(range(80))
    assert [beat["rlast"] for beat in seen.beats] == [0, 1] * 80
    assert data_of(seen) == IMAGE[: 160 * BUS]


def test_writes_keep_pace_with_reads_and_honour_strobes(dram):
    writes = [(BASE + 4096 + BUS * index, [0x0F]) for index in range(50)]
    seen = dram(reads=[(BASE, 50)], writes=writes)
    assert seen.acknowledged == [(cycle, OKAY) for cycle in range(2, 52)]
    assert seen.beats[-1]["cycle"] == 89
    expected = bytearray(IMAGE)
    for address, _ in writes:
        expected[address - BASE : address - BASE + 4] = b"\xff" * 4
    assert seen.image == expected


@pytest.mark.parametrize("bandwidth", [2, 3, 6])
def test_bandwidth(dram, bandwidth):
    seen = dram(reads=[(BASE, 61)], bandwidth=bandwidth)
    assert seen.beats[-1]["cycle"] - seen.beats[0]["cycle"] == 60 * BUS // bandwidth


def test_outside_memory_is_an_error_and_changes_nothing(dram):
    outside = [BASE - BUS, END, 0]
    seen = dram(
        reads=[(address, 1) for address in [*outside, END - BUS]],
        writes=[(address, [0xFF]) for address in outside],
    )
    assert [beat["rresp"] for beat in seen.beats] == [DECERR, DECERR, DECERR, OKAY]
    assert [response for _, response in seen.acknowledged] == [DECERR] * 3
    assert seen.image == IMAGE


def test_crossing_4_kib_is_a_violation(dram):
    assert not dram(reads=[(BASE + 4096 - 2 * BUS, 2)], cycles=50).violation
    assert dram(reads=[(BASE + 4096 - 2 * BUS, 3)], cycles=50).violation


def test_not_idle_with_a_burst_unfinished(dram):
    assert not dram(reads=[(BASE, 1)], cycles=20).idle
