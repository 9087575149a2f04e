"""Every traced signal: its stable name and width, and where the RTL has it today.

This is the only file that knows the RTL's names. A source is a Verilog path; where a probe has
several, `combine` joins them, with operators that mean the same in Python and in Verilog.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from amaranth.hdl import Value

from ane_golden.descriptor import FIELDS
from ane_golden.regmap.modes import TableWord
from ane_golden.regmap.phase import Phase
from ane_hdl.config import Config
from ane_hdl.control.host_port import AXI_LITE_PORTS
from ane_hdl.core.lane import PRODUCT_LATENCY
from ane_hdl.engine import axi_ports
from ane_hdl.finish.interpolator import LOOKUP_LATENCY
from ane_waveforms.values import OPERAND_BITS, TABLE_FRACTION_BITS

ENGINE_MODULE, CORE_MODULE, ARRAY_MODULE = "ane_engine", "ane_core", "ane_mac_array"
ARRAY_INSTANCE = "array"
LATENCY = PRODUCT_LATENCY
"""Cycles from `mac` to the lanes' `product`. Their `sum` follows in one more."""


def core_path(core: int) -> str:
    return f"datapath.core{core}"


class Counting(Enum):
    """A counting probe holds the number of earlier cycles in which its sources gave 1."""

    FOR_EVER = auto()
    WHILE_RUNNING = auto()


def _itself(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Probe:
    name: str
    width: int
    sources: tuple[str, ...]
    combine: Callable[..., Any] = _itself
    counting: Counting | None = None
    detail: bool = False
    """Left out of the `tasks` scope; in a core, left out of a lane's scope."""


def _plain(
    scope: str, prefix: str, detail: bool = False, **signals: tuple[str, int]
) -> Iterator[Probe]:
    for name, (source, width) in signals.items():
        yield Probe(f"{scope}.{name}".lstrip("."), width, (prefix + source,), detail=detail)


_IDLE, _RUN, _NEXT, _REPORT = (
    Value.cast(phase).value for phase in (Phase.IDLE, Phase.RUN, Phase.NEXT, Phase.REPORT)
)
_PHASE, _FAULT = "controller.phase", "controller.outcome__payload__fault"


def _ends_task(phase: Any, fault: Any) -> Any:
    return (phase == _NEXT) | (phase == _REPORT) & (fault != 0)


def _in_task(phase: Any, fault: Any) -> Any:
    return (phase != _IDLE) & ((phase != _REPORT) | (fault != 0))


TASK_NUMBER = Probe("task.number", 32, (_PHASE, _FAULT), _ends_task, Counting.FOR_EVER)
IN_TASK = Probe("in_task", 1, (_PHASE, _FAULT), _in_task)
RUNNING = Probe("running", 1, (_PHASE,), lambda phase: phase == _RUN)


def engine_probes(config: Config) -> list[Probe]:
    """Their sources are relative to the engine."""
    return [
        Probe("irq", 1, ("irq",)),
        *_task(config),
        *_buses(config),
        *_finishing(config),
        *_descriptor(),
    ]


def _task(config: Config) -> Iterator[Probe]:
    yield TASK_NUMBER
    yield from _plain(
        "task",
        "",
        phase=(_PHASE, 4),
        fault=(_FAULT, 3),
        address=("controller.descriptor__address", 32),
        keeping=("controller.keeping", 1),
        integer=("datapath.job__kernel__integer", 1),
    )
    yield from _plain(
        "fetch",
        "descriptor_dma.",
        header=("writes_header", 1),
        register=("writes_register", 1),
        address=("write_address", 32),
        word=("value", 32),
    )
    widths = {"macs": 18, "saturated": 6, "source_stall": 1, "kernel_stall": 1, "drain_stall": 1}
    for name, width in widths.items():
        yield Probe(f"activity.{name}", width, (f"counters.activity__{name}",))
    valids = (f"{core_path(core)}.{ARRAY_INSTANCE}.mac__valid" for core in range(config.cores))
    yield Probe(
        "activity.cores",
        config.cores,
        tuple(valids),
        lambda *bits: sum(bit << core for core, bit in enumerate(bits)),
    )


def _buses(config: Config) -> Iterator[Probe]:
    for name, port in axi_ports(config.bus_bytes).items():
        if not name.endswith(("size", "burst", "cache", "prot")):
            pin, wide = f"m_axi_{name}", name.endswith(("data", "strb"))
            yield Probe(f"dram.{pin}", port.shape, (pin,), detail=wide)
    for name, port in AXI_LITE_PORTS.items():
        yield Probe(f"host.s_axil_{name}", port.shape, (f"s_axil_{name}",), detail=True)


def _descriptor() -> Iterator[Probe]:
    for name, (register, field, _) in FIELDS.items():
        port = f"descriptor_dma.task__{name}"
        if register.count == 1:
            yield Probe(f"descriptor.{name}", field.width, (port,))
        else:
            for at in range(register.count):
                yield Probe(f"descriptor.{name}{at}", field.width, (f"{port}__{at}",))


def _stage(scope: str, *handshake: str, detail: bool = False) -> Iterator[Probe]:
    """A segment of results has the same `number` at every stage that it passes."""

    def fires(valid: Any, ready: Any = 1) -> Any:
        return valid & ready

    yield Probe(f"{scope}.valid", 1, handshake, fires, detail=detail)
    yield Probe(f"{scope}.number", 32, handshake, fires, Counting.WHILE_RUNNING, detail)


def _place(scope: str, prefix: str) -> Iterator[Probe]:
    for name, width in (("group", 13), ("channel", 17), ("row", 15), ("column", 17)):
        yield Probe(f"{scope}.{name}", width, (f"{prefix}at__{name}",))
    yield from _plain(scope, prefix, lane=("lane", 7), length=("length", 6))


def _elements(scope: str, bus: str, count: int, detail: bool = False) -> Iterator[Probe]:
    def element(at: int) -> Callable[[Any], Any]:
        return lambda packed: packed >> 16 * at

    for at in range(count):
        yield Probe(f"{scope}.value{at}", 16, (bus,), element(at), detail=detail)


def _between_samples(base: Any) -> Any:
    return (base >= TableWord.SAMPLES.value) & (base < TableWord.LEFT_SLOPE.value)


def _segment(base: Any, other: Any) -> Any:
    return base - (_between_samples(base) & (base > other))


def _fraction(base: Any, other: Any, fraction: Any, lift: Any) -> Any:
    """The hardware measures from the sample nearer to zero; this is from the lower one."""
    distance = fraction << lift
    forwards = distance + (base > other) * (2**TABLE_FRACTION_BITS - 2 * distance)
    return _between_samples(base) * forwards


def _finishing(config: Config) -> Iterator[Probe]:
    pick = "datapath.drain.o__"
    yield from _stage("drain", pick + "valid", pick + "ready")
    yield from _place("drain", pick + "payload__place__")
    yield from _plain(
        "drain",
        pick + "payload__",
        core=("core", 4),
        slot=("read__slot", 5),
        second=("read__second", 1),
    )

    unit = "datapath.finisher.activation."
    yield from _stage("readout", unit + "valid", detail=True)
    yield from _elements("readout", unit + "x", config.drain, detail=True)
    yield from _stage("table", f"{unit}interpolator0.valid_s{LOOKUP_LATENCY}", detail=True)
    for at in range(config.drain):
        own = f"{unit}interpolator{at}."
        words = (own + "words__0", own + "words__1")
        offset = (f"{own}fraction_s{LOOKUP_LATENCY}", f"{own}lift_s{LOOKUP_LATENCY}")
        yield Probe(f"table.segment{at}", 6, words, _segment, detail=True)
        yield Probe(f"table.fraction{at}", 32, words + offset, _fraction, detail=True)

    yield from _stage(
        "result", "datapath.collector.values.o__valid", "datapath.collector.values.o__ready"
    )
    yield from _place("result", "datapath.collector.places.o__payload__")
    yield from _elements("result", "datapath.collector.values.o__payload", config.drain)


def _fields(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{prefix}__{name}" for name in names)


def _operand(name: str, port: str) -> Probe:
    sources = _fields(port, "mantissa", "exponent", "negative")
    return Probe(name, OPERAND_BITS, sources, lambda m, e, sign: m | e << 11 | sign << 16)


def core_probes(config: Config) -> list[Probe]:
    """Their names are relative to a core, and their sources to its MAC array."""
    return [
        *_plain(
            "",
            "mac__",
            mac=("valid", 1),
            mac2=("valid2", 1),
            first=("first", 1),
            last=("last", 1),
            slot=("slot", 5),
            result_slot=("result_slot", 5),
        ),
        _operand("weight", "mac__weight"),
        Probe(
            "weight2",
            9,
            _fields("mac__weight2", "magnitude", "negative"),
            lambda magnitude, negative: magnitude | negative << 8,
        ),
        Probe("activations", OPERAND_BITS * config.lanes, ("activations",), detail=True),
    ]


def lane_probes(lane: int) -> list[Probe]:
    """As `core_probes`."""
    own = f"lane{lane}."
    probes = [_operand(own + "activation", own + "activation")]
    for mac in ("", "2"):
        term, total = f"{own}accumulator{mac}.term", f"{own}sum{mac}"
        probes += [
            Probe(
                f"{own}product{mac}",
                32,
                _fields(term, "magnitude", "round_up", "negative"),
                lambda magnitude, round_up, negative: (magnitude + round_up) * (1 - 2 * negative),
            ),
            *([] if mac else [Probe(own + "overflow", 1, _fields(term, "overflow"))]),
            Probe(total, 32, _fields(total, "value")),
            Probe(
                f"{own}saturated{mac}",
                2,
                _fields(total, "saturated", "negative"),
                lambda saturated, negative: saturated << negative,
            ),
        ]
    return probes
