"""Programs as a person would say them, as text or as JSON."""

from collections.abc import Iterator
from contextlib import suppress
from textwrap import fill
from typing import Any

from ane_golden.checks import check_modes
from ane_golden.descriptor import register_writes, unpack_words
from ane_golden.errors import TaskFault
from ane_golden.extension import port_to_json, tensor_to_json, type_name
from ane_golden.m4.decoder import REGISTER_AT
from ane_golden.m4.packets import packets
from ane_golden.program import Descriptor, Program
from ane_golden.regmap.modes import Generation
from ane_golden.regmap.task import EXTENDED, HEADER, REGISTERS
from ane_golden.summary import by, describe_task
from ane_golden.task import Task
from ane_golden.tensor import Tensor

__all__ = ["describe_task", "disassemble", "disassemble_json"]

_REGISTERS_AT = {
    Generation.M1: {address: r for r in REGISTERS for address in r.addresses},
    Generation.M4: REGISTER_AT,
}


def disassemble_json(program: Program) -> dict[str, Any]:
    """Ports, sizes, and each task's summary, tensors and register fields.

    A descriptor that cannot be decoded has `writes`, its addresses and values, and no fields.
    """
    return {
        "version": 1,
        "generation": program.generation.name,
        "inputs": [port_to_json(port) for port in program.inputs],
        "outputs": [port_to_json(port) for port in program.outputs],
        "constant_bytes": _constant_bytes(program),
        "l2_bytes": program.l2_bytes,
        "tasks": [
            {"index": index, "offset": each.offset, "bytes": len(each.data)}
            | _task_json(each, program.generation)
            for index, each in enumerate(program.walk())
        ],
    }


def disassemble(program: Program, *, fields: bool = False) -> str:
    """A line for each port and task; with `fields`, every tensor and register field too.

    A descriptor that cannot be decoded is followed by the writes that could be read of it.
    """
    chip = " for the M4" if program.generation == Generation.M4 else ""
    lines = [
        f"{program.task_count} task(s){chip}, {_constant_bytes(program)} bytes of constants, "
        f"{program.l2_bytes} bytes of L2"
    ]
    for kind, ports in (("input", program.inputs), ("output", program.outputs)):
        for port in ports:
            name = port.name if port.name.isprintable() else repr(port.name)
            lines.append(
                f"{kind} {name}: {type_name(port.tensor)} {by(*port.shape)}, BAR {port.bar}"
            )
    for index, (_, data, task) in enumerate(program.walk()):
        lines.append(f"task {index}: {_summary(task)}")
        if isinstance(task, TaskFault):
            lines += _write_lines(data, program.generation)
        elif fields:
            lines += (f"    {name}: {_located(t)}" for name, t in _tensors(task).items())
            lines += _field_lines(task, program.generation)
    return "\n".join(lines)


def _constant_bytes(program: Program) -> int:
    return len(program.constants) + sum(map(len, program.preloaded.values()))


def _summary(outcome: Task | TaskFault) -> str:
    if isinstance(outcome, TaskFault):
        return f"refused, {TaskFault(outcome.fault, outcome.detail)}"
    return describe_task(outcome)


def _task_json(descriptor: Descriptor, generation: Generation) -> dict[str, Any]:
    _, data, task = descriptor
    if isinstance(task, TaskFault):
        writes = list(_writes(data, generation))
        return {"summary": _summary(task), "tensors": {}, "fields": {}, "writes": writes}
    tensors = {name: tensor_to_json(tensor) for name, tensor in _tensors(task).items()}
    fields = task.fields() | {"source2_dma": task.source2_dma}
    return {"summary": _summary(task), "tensors": tensors, "fields": fields}


def _writes(data: bytes, generation: Generation) -> Iterator[tuple[int, int]]:
    with suppress(TaskFault):
        if generation == Generation.M4:
            yield from (write for packet in packets(unpack_words(data)) for write in packet.writes)
        else:
            yield from register_writes(data)


def _write_lines(data: bytes, generation: Generation) -> Iterator[str]:
    for address, value in _writes(data, generation):
        register = _REGISTERS_AT[generation].get(address)
        if register or value or generation == Generation.M4:
            yield f"    {address:#07x} {register.name if register else '(unlisted)':24}{value:#x}"


def _tensors(task: Task) -> dict[str, Tensor]:
    try:
        check_modes(task)
    except TaskFault:
        return {}
    return task.tensors()


def _field_lines(task: Task, generation: Generation) -> Iterator[str]:
    """The decoded task, which has the M1's registers whichever chip it was written for."""
    values = task.fields()
    for register in (*HEADER, *REGISTERS, *(EXTENDED if generation == Generation.M4 else ())):
        text = " ".join(f"{f.name}={values[f.name]}".replace(" ", "") for f in register.fields)
        yield fill(
            text,
            width=100,
            initial_indent=f"    {register.name:24}",
            subsequent_indent=" " * 28,
            break_long_words=False,
        )


def _located(tensor: Tensor) -> str:
    where = "L2" if tensor.in_l2 else f"BAR {tensor.bar}"
    return f"{by(*tensor.shape)} at {where} + {tensor.offset:#x}, strides {tensor.strides}"
