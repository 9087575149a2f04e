"""Sets an operand beside the source element that it should be, and traces a wrong one back."""

from dataclasses import replace

from ane_golden import Format
from ane_golden.fp16 import operand as half_value
from ane_golden.fp16 import to_bits
from ane_waveforms.findings import CheckedStep, Reading, SignalSample, TracedUnit, known
from ane_waveforms.gathers import Gathered
from ane_waveforms.loads import Load, Loads
from ane_waveforms.sources import SourceOperand
from ane_waveforms.values import element_value, half_text


def gathered_step(
    operand: SourceOperand,
    gathered: Gathered | None,
    lane: int,
    loads: Loads | None,
    activation: Reading | None = None,
) -> CheckedStep:
    """What the gather gave `lane`. If that is not traced, a wrong `activation` is looked for."""
    if gathered is not None:
        sample = SignalSample(gathered.cycle, f"gather.element{lane}", gathered.elements[lane])
        value = element_value(sample.bits, wide=operand.source.tensor.format == Format.FP16)
        return operand_step(operand, sample, value, loads, gathered.window, TracedUnit.GATHER)
    step = CheckedStep(operand.label, half_text(operand.value), None, operand.address)
    if activation is None or not activation.differs or activation.hardware == "x":
        return step
    value = float(half_value(to_bits(float(activation.hardware))))
    return replace(step, origin=f"{_should(operand)}. {_twin(operand, value)}")


def operand_step(
    operand: SourceOperand,
    sample: SignalSample,
    value: float,
    loads: Loads | None,
    number: int,
    unit: TracedUnit,
) -> CheckedStep:
    """`sample` holds `value`, from load `number`. If that was right, `unit` is to blame."""
    golden = half_text(operand.value)
    reading = Reading(sample.cycle, sample.signal, known(half_text(value), sample.bits), golden)
    step = CheckedStep(operand.label, golden, reading, operand.address)
    if not reading.differs:
        return step
    load = loads.of(operand.source, operand.index, number) if loads and operand.index else None
    story, cause = _story(operand, load, value) if load else (_twin(operand, value), None)
    if cause is None and (load or operand.index is None):
        reading = replace(reading, unit=unit)
    return replace(step, reading=reading, origin=f"{_should(operand)}. {story}", cause=cause)


def _should(operand: SourceOperand) -> str:
    if operand.index is None:
        return "It should have been padding"
    return f"It should have been read from {operand.address}"


def _story(operand: SourceOperand, load: Load, value: float) -> tuple[str, Reading | None]:
    """What became of the operand on its way, and the first wrong value there, if there is one."""
    source, index, read = operand.source, operand.index, load.read
    if index is None or read is None:
        return _twin(operand, value), None
    if load.error:
        address = source.address(index) + load.error
        there = source.element_at(address)
        what = source.label(there) if there else f"no element of {source.name}"
        where = f"{source.place(address)} in cycle {read.cycle}, which is {what}"
        return f"The {read.unit} read it from {where}", read
    story = f"The {read.unit} read that address in cycle {read.cycle}"
    if (stored := load.stored(index[3])) is None:
        return f"{story}. {_twin(operand, value)}", None
    cycle, held = stored
    if held == operand.value:
        story += f", and the window buffer had it in cycle {cycle}"
        return f"{story}. {_twin(operand, value)}", None
    story += (
        f", but put {half_text(held)} in the window buffer in cycle {cycle}: it did so itself, "
        "unless a write before this trace left that in memory"
    )
    cause = Reading(cycle, "source.data", half_text(held), half_text(operand.value), read.unit)
    return f"{story}. {_twin(operand, held)}", cause


def _twin(operand: SourceOperand, value: float) -> str:
    source = operand.source
    if twin := source.nearest_with(value, operand.index or (0, 0, 0, 0)):
        where = f"{source.label(twin)}, at {source.place(source.address(twin))}"
        return f"The nearest element with the value {half_text(value)} is {where}"
    return f"No element of {source.name} has the value {half_text(value)}"
