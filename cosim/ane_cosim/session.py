"""One simulated engine, with a golden model in step beside it, for any number of runs."""

import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ane_cosim.cycle_limit import default_cycle_limit
from ane_cosim.driver import Request
from ane_cosim.harness import STORAGE_WORDS
from ane_cosim.host import DramTiming, HostJob, Record, run_on_system
from ane_cosim.progress import Progress
from ane_cosim.scoreboard import Mismatch, Observer, Prediction, compare, predict
from ane_cosim.sim.design import Design
from ane_cosim.sim.own_verilog import as_paths, replaced_modules
from ane_cosim.sim.simulation import Simulation
from ane_cosim.sim.tools import Simulator, SimulatorName, find_simulator
from ane_cosim.tracing.recorder import prepare
from ane_golden import Image, InputError, LimitError, Machine, Memory
from ane_golden.limits import MAX_IMAGE_BYTES
from ane_hdl.config import PRESETS, Config

DEFAULT_SECONDS = 3600.0
_LOOPED_LANES = 16
_SHARED_CORE_LANES = 128
"""From this many lanes in all, compiling one core's lanes and reusing them is the faster way."""


def engine_design(config: Config, factory: str = "ane_cosim.harness.system:System") -> Design:
    large = config.cores * config.lanes >= _SHARED_CORE_LANES
    return Design(
        factory,
        (config,),
        shared_modules=("ane_mac_array",) if large and config.cores > 1 else (),
        optimisation="-O2" if large else "-Og",
        loops=config.cores * config.lanes >= _LOOPED_LANES,
    )


def check_own_verilog(
    config: Config, simulator: Simulator, verilog: Sequence[str | os.PathLike[str]]
) -> list[str]:
    """The engine's modules that the files replace. Refuses files that would not be simulated."""
    if not verilog:
        return []
    if simulator.name is SimulatorName.AMARANTH:
        raise InputError("Amaranth's simulator cannot run Verilog: use Verilator or Icarus")
    engine = Design("ane_hdl.engine:Engine", (config,)).verilog()
    return replaced_modules(engine, as_paths(verilog))


def request_for(image: Image) -> Request:
    return Request.of(image.submission)


@dataclass(frozen=True)
class Checked:
    """A job's prediction, what the hardware did, and the first difference between them."""

    prediction: Prediction
    record: Record
    mismatch: Mismatch | None


class Session:
    """The simulator starts with the first job, and again after one that failed.

    The modules in the `verilog` files replace the engine's of the same names; `replaced` lists
    them. `design` and `runner` replace the engine with its DRAM model, and what drives it.
    """

    def __init__(
        self,
        config: Config = PRESETS["small"],
        *,
        simulator: str | None = None,
        dram: DramTiming | None = None,
        waves: str | os.PathLike[str] | None = None,
        progress: Progress | None = None,
        verilog: Sequence[str | os.PathLike[str]] = (),
        design: Design | None = None,
        runner: Callable[..., Awaitable[Record]] = run_on_system,
    ) -> None:
        self.config = config
        self.simulator = find_simulator(simulator)
        self.dram = dram or DramTiming()
        self._waves = waves
        self._progress = progress or Progress()
        self._design, self._runner = design or engine_design(config), runner
        self.replaced = check_own_verilog(config, self.simulator, verilog)
        if verilog:
            paths = tuple(path.absolute() for path in as_paths(verilog))
            self._design = replace(self._design, own_verilog=paths)
        self._simulation: Simulation | None = None
        self._machine = Machine.like(self.config)
        self._l2_known = True

    @property
    def simulation(self) -> Simulation:
        if self._simulation is None:
            waves = prepare(self._waves, self.config)
            self._simulation = Simulation(
                self._design, self.simulator, waves=waves, progress=self._progress
            )
        return self._simulation

    def traced(self, waves: str | os.PathLike[str]) -> "Session":
        """A fresh session of the same hardware, which writes a trace."""
        return Session(
            self.config,
            simulator=self.simulator.name,
            dram=self.dram,
            waves=waves,
            design=self._design,
            runner=self._runner,
        )

    @property
    def machine(self) -> Machine:
        """The golden model, in the state that the hardware should be in."""
        return self._machine

    def check(
        self,
        memory: Memory,
        requests: Sequence[Request],
        *,
        reset: bool = True,
        held: bool = False,
        allow_faults: bool = True,
        cycle_limit: int | None = None,
        seconds: float = DEFAULT_SECONDS,
        observe: Observer | None = None,
    ) -> Checked:
        """Run `requests` on both models, each with its own copy of `memory`, and compare.

        If `held`, all are pushed before any starts. If not, the first must outlast the pushing of
        the others. Without `allow_faults`, a fault that the golden model finds is raised at once.
        """
        if reset and not self._l2_known:
            self.close()
        reset = reset or self._simulation is None
        self.check_size(memory)
        try:
            if reset:
                self._machine.reset()
            self._progress.stage("Running the golden model")
            first = 0 if held else 1
            order = [*requests[:first], *sorted(requests[first:], key=Request.rank)]
            prediction = predict(self._machine, memory, order, observe)
            if prediction.faults and not allow_faults:
                raise prediction.faults[0].error
            limit = cycle_limit or default_cycle_limit(prediction.begun, self.config, self.dram)
            job = HostJob(
                image=memory.data.tobytes(),
                base=memory.base,
                requests=tuple(requests),
                cycle_limit=limit,
                dram=self.dram,
                reset=reset,
                held=held,
            )
            simulation = self.simulation
            if simulation.recorder:
                simulation.recorder.note(memory, order, reset=reset)
            self._progress.stage(f"Simulating on {self.simulator.name}")
            record = simulation.call(self._runner, job, self.config.bus_bytes, seconds=seconds)
        except BaseException as error:
            self.close(keep_waves=isinstance(error, Exception))
            raise
        mismatch = compare(prediction, record)
        interrupted = (fault.interrupted for fault in prediction.faults)
        if mismatch or any(task and task.l2_bytes for task in interrupted):
            self._l2_known = False
        return Checked(prediction, record, mismatch)

    def check_size(self, memory: Memory) -> None:
        most = min(STORAGE_WORDS[self.simulator.name] * self.config.bus_bytes, MAX_IMAGE_BYTES)
        if len(memory.data) > most:
            raise LimitError(
                f"the program needs {len(memory.data):,} bytes of DRAM, and {self.simulator.name} "
                f"has {most:,} at this bus width: use Verilator, or a larger preset"
            )

    def close(self, *, keep_waves: bool = True) -> None:
        """Stop the simulator and write the waveform. A later job starts a new simulator."""
        simulation, self._simulation = self._simulation, None
        self._machine, self._l2_known = Machine.like(self.config), True
        if simulation is not None:
            simulation.close(keep_waves=keep_waves)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(keep_waves=kind is None or issubclass(kind, Exception))
