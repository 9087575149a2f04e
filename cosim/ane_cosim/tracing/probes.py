"""Every traced signal: its stable name and width, and where the RTL has it.

Only this file and `datapath_probes` know the RTL's names.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from amaranth.hdl import Value

from ane_cosim.tracing.datapath_probes import datapath_probes
from ane_cosim.tracing.probe import Counting, Probe, fields, operand, plain, saturation
from ane_golden.descriptor import FIELDS
from ane_golden.regmap.phase import Phase
from ane_hdl.config import Config, Numerics
from ane_hdl.control.host_port import AXI_LITE_PORTS
from ane_hdl.core.lane import PRODUCT_LATENCY
from ane_hdl.engine import axi_ports
from ane_hdl.job import Activity
from ane_waveforms.values import OPERAND_BITS, product_bits

ENGINE_MODULE, CORE_MODULE, ARRAY_MODULE = "ane_engine", "ane_core", "ane_mac_array"
ARRAY_INSTANCE = "array"
LATENCY = PRODUCT_LATENCY
"""Cycles from `mac` to the lanes' `product`. Their `sum` follows in one more."""


def core_path(core: int) -> str:
    return f"datapath.core{core}"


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
        *datapath_probes(config),
        *_descriptor(),
    ]


def _task(config: Config) -> Iterator[Probe]:
    yield TASK_NUMBER
    yield from plain(
        "task",
        "",
        phase=(_PHASE, 4),
        fault=(_FAULT, 3),
        address=("controller.descriptor__address", 32),
        keeping=("controller.copies", 2),
        integer=("datapath.job__kernel__integer", 1),
    )
    yield from plain(
        "fetch",
        "descriptor_dma.write__",
        header=("header", 1),
        register=("register", 1),
        address=("address", 32),
        word=("value", 32),
    )
    for name, field in Activity:
        yield Probe(f"activity.{name}", field.width, (f"counters.activity__{name}",))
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


def core_probes(config: Config) -> list[Probe]:
    """Their names are relative to a core, and their sources to its MAC array."""
    return [
        *plain(
            "",
            "mac__",
            mac=("valid", 1),
            mac2=("valid2", 1),
            first=("first", 1),
            last=("last", 1),
            slot=("slot", 5),
            result_slot=("result_slot", 5),
        ),
        operand("weight", "mac__weight"),
        Probe(
            "weight2",
            9,
            fields("mac__weight2", "magnitude", "negative"),
            lambda magnitude, negative: magnitude | negative << 8,
        ),
        Probe("activations", OPERAND_BITS * config.lanes, ("activations",), detail=True),
    ]


def lane_probes(lane: int, numerics: Numerics) -> list[Probe]:
    """As `core_probes`."""
    own, unit = f"lane{lane}.", f"lanes.copy{lane}.lane."
    probes = [operand(own + "activation", unit + "activation")]
    for mac in ("", "2"):
        term, total = f"{unit}accumulator{mac}.term", f"{unit}sum{mac}"
        probes += [
            Probe(
                f"{own}product{mac}",
                product_bits(numerics),
                fields(term, "magnitude", "round_up", "negative"),
                lambda magnitude, round_up, negative: (magnitude + round_up) * (1 - 2 * negative),
            ),
            *([] if mac else [Probe(own + "overflow", 1, fields(term, "overflow"))]),
            Probe(f"{own}sum{mac}", numerics.accumulator_bits, fields(total, "value")),
            saturation(f"{own}saturated{mac}", total),
        ]
    return [replace(probe, lane=lane) for probe in probes]
