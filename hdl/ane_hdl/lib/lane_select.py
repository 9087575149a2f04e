"""Picks a run of neighbouring lanes out of a whole vector."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Array, Cat, Value
from amaranth.utils import exact_log2


def bank_row(first_lane: Value, bank: int, banks: int) -> Value:
    """Which of a bank's lanes lies in the run of `banks` lanes that starts at `first_lane`."""
    return (first_lane + (banks - 1 - bank))[exact_log2(banks) : len(first_lane)]


def select_lanes(lanes: Sequence[Any], first_lane: Value, width: int) -> Value:
    """`width` lanes from `first_lane` on, wrapping round; lane `i` lands at `i mod width`.

    Leaving them in that order takes a small multiplexer for each and no rotator. The units after
    this one treat all positions alike, and the result DMA rotates once, at the end.
    """
    return Cat(
        Array(Value.cast(lane) for lane in lanes[bank::width])[bank_row(first_lane, bank, width)]
        for bank in range(width)
    )


def rotate(elements: Value, amount: Value, count: int) -> Value:
    """Element `k` of the result is element `(k + amount) mod count`."""
    size = len(elements) // count
    offset = amount[: exact_log2(count)].shift_left(exact_log2(size))
    return elements if count == 1 else Cat(elements, elements).bit_select(offset, len(elements))


def run_mask(first: Value, length: Value, width: int) -> Value:
    """A bit for each position of `select_lanes` that holds one of the run's first `length`."""
    bits = exact_log2(width)
    return Cat((position - first)[:bits] < length for position in range(width))
