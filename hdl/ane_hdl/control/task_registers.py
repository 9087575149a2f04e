"""The register maps, as ports and values."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Shape, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from ane_golden.regmap import modes
from ane_golden.regmap.schema import Field, Register
from ane_golden.regmap.task import EXTENDED, HEADER, REGISTERS

_MODES = {
    **{f"{role}_format": modes.Format for role in ("source1", "source2", "result", "kernel")},
    "source1_mode": modes.SourceMode,
    "source2_mode": modes.SourceMode,
    "result_mode": modes.ResultMode,
    "task_type": modes.TaskType,
    "op_mode": modes.OpMode,
    "nonlinear_mode": modes.Nonlinear,
    "padding_mode": modes.Padding,
    "planar_op": modes.PlanarOp,
    "second_operand": modes.SecondOperand,
    "reduction": modes.Reduction,
    "final_function": modes.FinalFunction,
}


def shape_of(field: Field) -> Any:
    """Its enum, where that has its width, so that the Verilog names its values."""
    enum = _MODES.get(field.name)
    return enum if enum and Shape.cast(enum).width == field.width else field.width


TaskFields = wiring.Signature(
    {
        field.name: Out(shape_of(field))
        if register.count == 1
        else Out(shape_of(field)).array(register.count)
        for register in (*HEADER, *REGISTERS, *EXTENDED)
        for field in register.fields
    }
)
"""The one task, which both generations' descriptors decode to."""

Bars = wiring.Signature(
    {name: Out(32) for name in ("source1", "source2", "result", "kernel", "table")}
)
"""The values of the BARs that a task names."""

RegisterWrite = data.StructLayout({"header": 1, "register": 1, "address": 27, "value": 32})
"""A header word or a register, at its byte address, being written."""

DECODER_PORTS = {
    "valid": In(1),
    "word": In(32),
    "words_left": In(17),
    "write": Out(RegisterWrite),
    "malformed": Out(1),
    "task": Out(TaskFields),
}
"""A decoder takes a word a cycle, and is told how many are left, that one included."""


def field_of(word: Value, field: Field) -> Value:
    return word[field.lsb : field.lsb + field.width]


def word_of(register: Register, **fields: Value | int) -> Value:
    """A register's 32 bits, from values for its fields."""
    word = Const(0, 32)
    for name, value in fields.items():
        field = register[name]
        word = word | Cat(Value.cast(value), Const(0, 32))[: field.width].shift_left(field.lsb)
    return word


def unlisted(field: Value, allowed: Any) -> Value:
    return ~field.matches(*map(int, allowed))


def decode_write(
    m: Module, registers: Sequence[Register], write: data.View, target: Callable[[str], Any]
) -> Iterator[tuple[Register, int]]:
    """Stores each field in `target(name)`, yielding each register and address inside its `If`."""
    # Not a Switch: its chain of `else if` is too deep for YoWASP's Yosys.
    for register in registers:
        for index, address in enumerate(register.addresses):
            with m.If(write.address == address):
                for field in register.fields:
                    held = target(field.name)
                    held = held if register.count == 1 else held[index]
                    m.d.sync += held.eq(field_of(write.value, field))
                yield register, address
