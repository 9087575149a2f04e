"""An M4 task's bytes, turned into the one `Task`."""

from collections.abc import Iterator, Mapping

from ane_golden.descriptor import FIELDS, unpack_words
from ane_golden.errors import TaskFault
from ane_golden.m4.packets import Packet, packets, task_words
from ane_golden.regmap import h16
from ane_golden.regmap.modes import (
    BAR_COUNT,
    LOGICAL_CORES,
    Fault,
    Format,
    OpMode,
    ResultMode,
    TaskType,
)
from ane_golden.regmap.schema import Register
from ane_golden.task import Task

REGISTER_AT = {address: r for r in h16.REGISTERS for address in r.addresses}
RESET_VALUES = {address: r.reset for address, r in REGISTER_AT.items()}
BAR_FIELD_AT = {
    r.address: h16.BAR_OF_ADDRESS[f.name]
    for r in h16.REGISTERS
    for f in r.fields
    if f.name in h16.BAR_OF_ADDRESS
}
_SINGLE = [r for r in h16.REGISTERS if r.count == 1]
_SLOTS = {r.fields[0].name: r for r in h16.REGISTERS if r.count > 1 and r.fields}
_RESET_FIELDS = {name: value for r in _SINGLE for name, value in r.unpack(r.reset).items()}


def decode_task(data: bytes) -> Task:
    """Decode the task that `data` starts with, or raise the fault that the hardware reports."""
    words = unpack_words(data)
    found = list(packets(words))
    if task_words(data) > len(words):
        detail = f"the task states {task_words(data)} words, and has {len(words)}"
        raise TaskFault(Fault.MALFORMED_PACKET, detail)

    own: dict[str, int] = {}
    for register in h16.HEADER:
        index = register.address // 4
        _check_bits(register, words[index], f"header word {index}")
        own |= register.unpack(words[index])
    values = dict(RESET_VALUES)
    for packet in found:
        _check_packet(packet)
        for address, value in packet.writes:
            values[address] = value
            if name := BAR_FIELD_AT.get(address):
                own |= {name: packet.bar or 0, f"{name}_enable": packet.bar is not None}
    for register in _SINGLE:
        own |= register.unpack(values[register.address])
    slots = {n: [r[n].extract(values[at]) for at in r.addresses] for n, r in _SLOTS.items()}
    return _task(own, slots)


def _task(own: Mapping[str, int], slots: Mapping[str, list[int]]) -> Task:
    """The task, from the fields of the M4's registers."""
    passed = {name: value for name, value in own.items() if name in FIELDS}
    for name, value in passed.items():
        if value >> FIELDS[name][1].width:
            raise _refusal(f"{name} = {value}, past the {FIELDS[name][1].width} bits of a task's")
    copies = 1 << own["fat_tile"] + own["stack"]
    per_core = {
        name: (slots[slot][::copies] + [0] * LOGICAL_CORES)[:LOGICAL_CORES]
        for name, slot in h16.PER_CORE.items()
    }
    if own["op_mode"] == OpMode.COPY and own["unicast_channels"] == 1 << own["ocg_size"]:
        passed |= {"unicast_channels": 1, "ocg_size": 0}
    for role in ("source1", "source2", "result"):
        passed[f"{role}_fp32"] = own[f"{role}_type"] == h16.MemoryType.FP32
    passed["planar_abs"] = own["planar_function"] == h16.PlanarFunction.ABS
    passed["not_zero"] = own["planar_function"] == h16.PlanarFunction.NOT_ZERO
    passed["table_bar_enable"] = own.get("table_bar_enable", 0) & own["table_enable"]
    task = Task().replace(**passed, **per_core, **h16.CONSTANTS)
    for detail in _refusals(task, own, copies):
        raise _refusal(detail)
    return task


def _refusals(task: Task, own: Mapping[str, int], copies: int) -> Iterator[str]:
    """What the M4's format does not have, or has in a way that is not known."""
    if own["planar_function"] not in tuple(h16.PlanarFunction):
        yield f"planar_function = {own['planar_function']}, a comparison other than not-zero"
    piecewise = {name: own[name] for name in h16.RELU_SETTINGS}
    untouched = all(value == _RESET_FIELDS[name] for name, value in piecewise.items())
    if piecewise != h16.RELU_SETTINGS and (task.planar_relu or not untouched):
        shown = ", ".join(f"{name} = {value:#x}" for name, value in piecewise.items())
        yield f"{shown}: a piecewise-linear function other than ReLU"
    if task.result_mode == ResultMode.DMA_BUFFERED:
        yield f"result_mode = {task.result_mode} on the M4"

    roles = ["source1", "result", *["source2"] * task.has_source2]
    for role in roles:
        format, kind = own[f"{role}_format"], own[f"{role}_type"]
        if role in task.dma_roles:
            if h16.FORMAT_IN_DATAPATH.get(kind) != format:
                yield f"{role}_type = {kind:#x} with {role}_format = {format}"
            if role == "source2" and not task.source2_interleave:
                yield "source2_interleave = 0"

    narrow = [f"{role}_format" for role in roles if own[f"{role}_format"] != Format.FP16]
    if not task.on_cores:
        if narrow and task.task_type != TaskType.UNARY:
            yield f"{narrow[0]} = {own[narrow[0]]} with task_type = {task.task_type} on the M4"
        return
    if copies << task.active_ne > LOGICAL_CORES:
        yield f"active_ne = {task.active_ne} with {copies} copies of each core"
    if task.stores_weights and task.kernel_format != Format.FP16:
        narrow.append("kernel_format")
        if task.sparse:
            yield f"kernel_format = {task.kernel_format} in a sparse kernel on the M4"
    if narrow and task.bias_mode:
        yield f"{narrow[0]} = {own[narrow[0]]} with a bias on the M4"


def _check_packet(packet: Packet) -> None:
    where = f"the packet at word {packet.position}"
    _check_bits(packet.layout, packet.word, where)
    if (packet.bar or 0) >= BAR_COUNT:
        raise _refusal(f"{where} names BAR {packet.bar}, of {BAR_COUNT}")
    for address, value in packet.writes:
        register = REGISTER_AT.get(address)
        if register is None:
            raise _refusal(f"register {address:#x}{_meaning(address, -1)} is not implemented")
        title = f"register {address:#x} ({register.name})"
        _check_bits(register, value, title, address)
        if packet.bar is not None and address not in h16.BAR_PACKET_TARGETS:
            raise _refusal(f"{title} is no address, and a BAR packet writes it")


def _check_bits(register: Register, value: int, title: str, address: int | None = None) -> None:
    if unlisted := value & ~register.listed:
        lowest = unlisted & -unlisted
        meaning = _meaning(address, lowest)
        raise _refusal(f"bit {lowest.bit_length() - 1} of {title}{meaning} is not implemented")


def _meaning(address: int | None, bits: int) -> str:
    return "".join(
        f", {name}," for at, mask, name in h16.UNSUPPORTED if at == address and mask & bits
    )


def _refusal(detail: str) -> TaskFault:
    return TaskFault(Fault.UNIMPLEMENTED_MODE, detail)
