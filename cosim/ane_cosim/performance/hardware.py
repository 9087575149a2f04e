"""Cycle counts. They are deterministic, and every run is also checked against the golden model."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache

from ane_cosim.performance.figure import Figure
from ane_cosim.performance.workloads import WORKLOADS, BuiltWorkload
from ane_cosim.progress import Progress
from ane_cosim.runner import run_in
from ane_cosim.session import Session
from ane_hdl.config import PRESETS, Config

_UTILISATION_TARGETS = {"conv3x3": 0.9, "conv1x1": 0.8, "conv3x3_wide": 0.85}
_BUS_BOUND = ("depthwise", "add", "max_pool", "max_pool_stride2", "transpose")
HARDWARE_FIGURES = ("conv3x3", "conv1x1", "decode", "int8", *_BUS_BOUND, "cores")
_M4_FIGURES = ("conv3x3_wide",)


def hardware_figures(
    config: Config,
    names: Collection[str] | None = None,
    *,
    simulator: str | None = None,
    progress: Progress | None = None,
) -> Iterator[Figure]:
    """`m1` and `m4` each have targets; another configuration gets the figures of `m1` without."""
    own = _M4_FIGURES if config == PRESETS["m4"] else HARDWARE_FIGURES
    has_targets = config in (PRESETS["m1"], PRESETS["m4"])
    with Session(config, simulator=simulator, progress=progress) as session:
        bench = _Bench(session)
        for name in own if names is None else names:
            if name == "cores":
                with Session(
                    replace(config, cores=1), simulator=simulator, progress=progress
                ) as one:
                    figure = bench.against_one_core(_Bench(one))
            else:
                figure = bench.figure(name)
            targeted = has_targets and name in own
            yield figure if targeted else replace(figure, at_least=None, at_most=None)


@cache
def _layer(workload: str) -> BuiltWorkload:
    return WORKLOADS[workload].build()


class _Bench:
    def __init__(self, session: Session) -> None:
        self._session, self._config = session, session.config
        self._cycles: dict[str, int] = {}

    def cycles(self, workload: str) -> int:
        if workload not in self._cycles:
            layer = _layer(workload)
            self._cycles[workload] = run_in(self._session, layer.program, layer.inputs).cycles or 0
        return self._cycles[workload]

    def figure(self, name: str) -> Figure:
        workload = "conv3x3_int8" if name == "int8" else name
        cycles, layer, config = self.cycles(workload), _layer(workload), self._config
        figure = Figure(
            name=name,
            what=WORKLOADS[workload].description,
            value=cycles * config.bus_bytes / max(layer.bytes_read, layer.bytes_written),
            unit="x the bus's time",
            details={"cycles": cycles},
        )
        if name in _BUS_BOUND:
            return replace(figure, at_most=2)
        if name == "int8":
            gain = self.cycles("conv3x3") / cycles
            return replace(figure, value=gain, unit="x fewer cycles", at_least=1.9)
        macs = sum(task.macs for task in layer.program.tasks())
        if name == "decode":
            # At one position, every MAC has a two-byte weight of its own.
            share = 2 * macs / (cycles * config.bus_bytes)
            return replace(figure, value=share, unit="of the bus, in weights", at_least=0.8)
        busy = macs / (config.cores * config.lanes * cycles)
        return replace(figure, value=busy, unit="utilisation", at_least=_UTILISATION_TARGETS[name])

    def against_one_core(self, one: "_Bench") -> Figure:
        cycles, alone = self.cycles("conv3x3"), one.cycles("conv3x3")
        return Figure(
            name="cores",
            what=f"{WORKLOADS['conv3x3'].description}, {self._config.cores} cores against 1",
            value=alone / cycles,
            unit="x fewer cycles",
            at_least=15,
            details={"cycles": cycles, "one_core_cycles": alone},
        )
