"""The receiver against a sender whose clock is not ours, and against noise."""

import pytest
from amaranth.sim import Simulator

from ane_fpga.board.gateware.uart import UartReceiver

DIVISOR = 25


def receive(levels):
    """The bytes that come of (level, length in bits) pairs."""
    receiver, found = UartReceiver(DIVISOR), []

    async def send(context):
        for level, bits in [(1, 2), *levels, (1, 12)]:
            context.set(receiver.rx, level)
            await context.delay(bits * DIVISOR * 1e-6)

    async def collect(context):
        async for _, _, valid, byte in context.tick().sample(receiver.o.valid, receiver.o.payload):
            found.extend([byte] * valid)

    simulator = Simulator(receiver)
    simulator.add_clock(1e-6)
    simulator.add_testbench(send)
    simulator.add_process(collect)
    simulator.run()
    return found


def frame(byte, stretch=1.0):
    return [((0x200 | byte << 1) >> bit & 1, stretch) for bit in range(10)]


@pytest.mark.parametrize("stretch", [0.97, 1.0, 1.03])
def test_back_to_back_bytes_with_three_percent_of_error(stretch):
    sent = [0x00, 0xFF, 0x55, 0xAA, 0x01, 0x80, 0x7F]
    assert receive([level for byte in sent for level in frame(byte, stretch)]) == sent


@pytest.mark.parametrize("noise", [0.2, 30], ids=["glitch", "break"])
def test_noise_is_not_a_byte(noise):
    assert receive([(0, noise), (1, 1), *frame(0x42)]) == [0x42]
