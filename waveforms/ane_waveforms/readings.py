"""Sets each value in an output's derivation beside the golden model's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from ane_golden import Format, Table, TaskRun, mac
from ane_golden.coefficients import channel_map
from ane_golden.cores import Term
from ane_waveforms import values
from ane_waveforms.lanes import LaneStep
from ane_waveforms.outputs import Output
from ane_waveforms.values import Verbatim

_TOO_LARGE = "overflow"


@dataclass(frozen=True, slots=True)
class Reading:
    """One signal in one cycle, and what the golden model says that it should be."""

    cycle: int
    signal: str
    hardware: str
    golden: str

    @property
    def differs(self) -> bool:
        return self.hardware != self.golden


@dataclass(frozen=True)
class TermReadings:
    """One step of a dot product. An int32 bias is where a sum starts, and has only `sum`."""

    index: int
    label: str
    """`bias`, `acc_bias`, or the weight's input channel, kernel row and kernel column."""
    readings: dict[str, Reading]
    """By `activation`, `weight`, `product` and `sum`."""


def _known(text: str, *bits: int) -> str:
    return "x" if any(isinstance(each, Verbatim) for each in bits) else text


def term_readings(output: Output, run: TaskRun, latency: int) -> Iterator[TermReadings]:
    if not output.steps or not run.task.accumulates:
        return
    terms, steps = run.terms(*output.element), output.steps
    start = 0 if steps[0].first else max(len(terms) - len(steps), 0)
    for index, step in enumerate(steps, start):
        if index == len(terms) or (step.last and index < len(terms) - 1):
            hardware, golden = f"{start + len(steps)} terms", f"{len(terms)} terms"
            reading = Reading(step.cycle, f"core{step.core}.last", hardware, golden)
            yield TermReadings(index, "length", {"sum": reading})
            return
        term = terms[index]
        label = term.origin if term.position is None else "c{} y{} x{}".format(*term.position)
        readings = _step_readings(output, step, term, latency, run.task.integer_mode)
        yield TermReadings(index, label, readings)


def _step_readings(
    output: Output, step: LaneStep, term: Term, latency: int, integer: bool
) -> dict[str, Reading]:
    at, lane = output.lane_index, f"core{step.core}.lane{output.lane}"

    def steps_text(steps: float) -> str:
        return values.steps_text(steps, integer=integer)

    bits, saturated = step.sums[at], step.saturations[at]
    total = values.signed(bits, 32) if not saturated else math.inf if saturated == 1 else -math.inf
    summed = Reading(
        step.cycle + latency + 1,
        f"{lane}.sum{step.mac}",
        _known(steps_text(total), saturated, 0 if saturated else bits),
        steps_text(term.total),
    )
    if integer and term.origin == "bias":
        return {"sum": summed}

    activation, product, overflow = step.activations[at], step.products[at], step.overflows[at]
    weight = values.byte_value(step.weight) if step.mac else values.operand_value(step.weight)
    return {
        "activation": Reading(
            step.cycle,
            f"{lane}.activation",
            _known(values.half_text(values.operand_value(activation)), activation),
            values.half_text(term.activation),
        ),
        "weight": Reading(
            step.cycle,
            f"core{step.core}.weight{step.mac}",
            _known(values.half_text(weight), step.weight),
            values.half_text(term.weight),
        ),
        "product": Reading(
            step.cycle + latency,
            f"{lane}.product{step.mac}",
            _TOO_LARGE if overflow else _known(steps_text(values.signed(product, 32)), product),
            _TOO_LARGE if abs(term.aligned) >= mac.LIMIT else steps_text(term.aligned),
        ),
        "sum": summed,
    }


def _half(bits: int) -> str:
    return _known(f"{values.fp16_text(bits)} ({bits:#06x})", bits)


@lru_cache(maxsize=1)
def _tables(run: TaskRun) -> dict[int, Table]:
    chunks = zip(channel_map(run.task), run.coefficients.tables, strict=True)
    return {channel: table for own, table in chunks for chunk in own for channel in chunk}


def table_of(run: TaskRun, channel: int) -> Table:
    return _tables(run)[channel]


def finish_readings(output: Output, run: TaskRun, *, with_readout: bool) -> Iterator[Reading]:
    """From the readout on. The golden model keeps no readout, so `with_readout` sums again."""
    task, stages, (group, channel, _, _) = run.task, output.stages, output.element

    def reading(signal: str, hardware: str, golden: str) -> Reading:
        return Reading(stages[signal][0], f"{signal}{output.position}", hardware, golden)

    if "readout.value" in stages:
        bits = stages["readout.value"][1]
        if run.cores and task.accumulates and with_readout:
            golden = run.cores.readout(run.terms(*output.element)[-1].total, group, channel)
            yield reading("readout.value", _half(bits), _half(golden))
            bits = golden
        if task.has_table and "table.segment" in stages:
            word, offset = stages["table.segment"][1], stages["table.fraction"][1]
            part, segment, fraction = table_of(run, channel).locate(bits)
            # A negative input that the table's symmetry zeroes is looked up, and then ignored.
            if part != "negative":
                golden_part = part if segment is None else str(segment)
                yield reading("table.segment", _known(values.segment_text(word), word), golden_part)
            if fraction is not None:
                found = _known(f"{offset / 2**values.TABLE_FRACTION_BITS:.9g}", offset)
                yield reading("table.fraction", found, f"{fraction:.9g}")
    if "result.value" in stages:
        bits, stored = stages["result.value"][1], run.result[output.element]
        if task.result_format == Format.FP16:
            yield reading("result.value", _half(bits), _half(int(stored.view("<u2"))))
        else:
            byte = values.bit_field(bits, 0, 8)
            number = values.signed(byte, 8) if task.result_format == Format.INT8 else byte
            yield reading("result.value", _known(str(number), byte), str(stored))
