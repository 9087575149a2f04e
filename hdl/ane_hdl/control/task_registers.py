"""The register map, as ports and values."""

from amaranth.hdl import Cat, Const, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from ane_golden.regmap.schema import Field, Register
from ane_golden.regmap.task import HEADER, REGISTERS

TaskFields = wiring.Signature(
    {
        field.name: Out(field.width)
        if register.count == 1
        else Out(field.width).array(register.count)
        for register in (*HEADER, *REGISTERS)
        for field in register.fields
    }
)
"""Every field that a descriptor writes."""


def field_of(word: Value, field: Field) -> Value:
    return word[field.lsb : field.lsb + field.width]


def word_of(register: Register, **fields: Value | int) -> Value:
    """A register's 32 bits, from values for its fields."""
    word = Const(0, 32)
    for name, value in fields.items():
        field = register[name]
        word = word | Cat(Value.cast(value), Const(0, 32))[: field.width].shift_left(field.lsb)
    return word


Bars = wiring.Signature({name: Out(32) for name in ("source1", "source2", "result", "kernel")})
"""The values of the BARs that a task names."""
