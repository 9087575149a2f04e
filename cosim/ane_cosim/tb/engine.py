"""The engine's testbench."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from cocotb.task import current_task

from ane_cosim.cycle_limit import UNKNOWN_MEMORY, default_cycle_limit
from ane_cosim.diagnosis import EVERY_LANE_UP_TO, explain_trace
from ane_cosim.driver import FaultRecord, Hardware, Request, TaskCounters
from ane_cosim.errors import LimitReached
from ane_cosim.host import DramTiming, HostJob, Record
from ane_cosim.runner import check_fits
from ane_cosim.scoreboard import Prediction, compare, predict
from ane_cosim.tb import signals
from ane_cosim.tb.axi import BurstMonitor, EngineDriver
from ane_cosim.tb.signals import Pattern
from ane_cosim.tb.unit import AGREED, log
from ane_cosim.tracing.cocotb_monitor import EngineTracer
from ane_cosim.tracing.request import Tracing
from ane_golden import Builder, InputError, Machine, Memory, MismatchError, Program, place
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_hdl.config import Config

_HANG_CYCLES = 10_000
"""How much of a job that hung is run again."""


@dataclass(frozen=True, kw_only=True, eq=False)
class EngineResult:
    outputs: dict[str, Array] = field(repr=False)
    """By name, as the hardware wrote them."""
    cycles: int
    """From the doorbell to the interrupt."""
    counters: tuple[TaskCounters, ...] = field(repr=False)
    fault: FaultRecord | None


class EngineScoreboard:
    """A golden model with its own memory and L2, in step with one engine."""

    def __init__(self, hardware: Hardware) -> None:
        self.machine = Machine.like(hardware)

    def predict(self, memory: Memory, requests: Sequence[Request]) -> Prediction:
        """`requests` are in the order in which they must run."""
        return predict(self.machine, memory, requests)

    def check(self, prediction: Prediction, record: Record) -> None:
        """Events, faults, every byte of memory and the counters. Names the task and element."""
        if mismatch := compare(prediction, record):
            raise MismatchError(mismatch.message)
        log.info("%d %s", prediction.elements + len(prediction.faults), AGREED)


_scoreboards: dict[str, EngineScoreboard] = {}
"""By the engine's path. A reset does not clear L2, so the model's must outlive a test too."""


class EngineTB:
    """Owns the engine's clock and reset, its host and its DRAM. Make one with `start`."""

    hardware: Hardware
    """What the engine's registers say that it is."""
    monitor: BurstMonitor
    scoreboard: EngineScoreboard
    diagnose = True
    """After a mismatch, run this test's jobs again with a trace, to find the unit and the cycle."""

    def __init__(self, dut: Any) -> None:
        self.dut, self.driver = dut, EngineDriver(dut)
        self.rng = signals.seeded_rng()
        """Follows cocotb's seed."""
        self.jobs: list[HostJob] = []
        """Everything that this testbench has run."""
        self._tracer: EngineTracer | None = None

    @classmethod
    async def start(
        cls,
        dut: Any,
        *,
        idle: Pattern = 0,
        backpressure: Pattern = 0,
        waves: str | os.PathLike[str] | None = None,
    ) -> Self:
        """Start the clock, reset the engine and enable it.

        `idle` holds back each `valid` that goes to the engine, and `backpressure` each `ready`.
        `waves` is a file, or a `Tracing`, for a trace that `anesim waves` reads.
        """
        tb = cls(dut)
        tb.driver.stall(idle, backpressure)
        signals.start_clock(dut)
        await signals.reset(dut)
        tb.monitor = BurstMonitor(dut)
        tb.hardware = await tb.driver.host.identify()
        await tb.driver.host.enable()
        tb.scoreboard = _scoreboards.setdefault(dut._path, EngineScoreboard(tb.hardware))
        tb.scoreboard.machine.reset()
        if waves is not None:
            tb._tracer = EngineTracer(dut, waves, tb.hardware, tb.scoreboard.machine.l2)
        return tb

    @property
    def _config(self) -> Config:
        return self.hardware.config

    def builder(self, **options: Any) -> Builder:
        """One that plans for this engine's features and numerics."""
        return Builder(features=self.hardware.features, numerics=self.hardware.numerics, **options)

    async def run(
        self,
        program: Program,
        inputs: Inputs,
        *,
        allow_faults: bool = False,
        cycle_limit: int | None = None,
    ) -> EngineResult:
        """Run a program on inputs given by name or in order, and check it as `check` does."""
        if not allow_faults:
            check_fits(program, self._config)
        image = place(program, inputs)
        record = await self.check(
            image.memory,
            [Request.of(image.submission)],
            allow_faults=allow_faults,
            cycle_limit=cycle_limit,
        )
        if record.fault is None:
            program.check_outputs()
        written = Memory(np.frombuffer(record.image, np.uint8), image.memory.base)
        return EngineResult(
            outputs=image.outputs(written),
            cycles=record.events[0].cycles,
            counters=tuple(record.counters),
            fault=record.fault,
        )

    async def check(
        self,
        memory: Memory,
        requests: Sequence[Request],
        *,
        allow_faults: bool = False,
        cycle_limit: int | None = None,
    ) -> Record:
        """Push `requests`, each on a queue of its own, run them, and compare with the golden model.

        A difference raises MismatchError. A fault must be the golden model's too, and without
        `allow_faults` it is then raised as a TaskFault.
        """
        prediction = self.scoreboard.predict(memory, sorted(requests, key=Request.rank))
        limit = cycle_limit or default_cycle_limit(prediction.begun, self._config, UNKNOWN_MEMORY)
        job = HostJob(
            image=memory.data.tobytes(),
            base=memory.base,
            requests=tuple(requests),
            cycle_limit=limit,
            dram=DramTiming(),
            reset=False,
            held=len(requests) > 1,
        )
        self.jobs.append(replace(job, reset=not self.jobs))
        if self._tracer:
            _note(self._tracer, self.jobs[-1])
        try:
            record = await self.driver.send(job)
            self.scoreboard.check(prediction, record)
        except MismatchError as error:
            if self._tracer or self.diagnose:
                raise type(error)(f"{error}\n{await self._explain(error)}") from None
            raise
        if self._tracer:
            self._tracer.save()
        if prediction.faults and not allow_faults:
            raise prediction.faults[0].error
        return record

    async def _explain(self, error: MismatchError) -> str:
        if self._tracer:
            return explain_trace(self._tracer.save())
        log.error("%s. Running it again with a trace", error)
        name = re.sub(r"\W+", "-", current_task().get_name().removeprefix("Test "))
        few = self.hardware.cores * self.hardware.lanes <= EVERY_LANE_UP_TO
        request = Tracing(f"{name}-failure.vcd", "all" if few else "core0.lane0")
        await signals.reset(self.dut)
        try:
            tracer = EngineTracer(self.dut, request, self.hardware)
        except InputError as refusal:
            return f"It could not be run again with a trace: {refusal}"
        with suppress(MismatchError):
            for job in self.jobs:
                hung = job is self.jobs[-1] and isinstance(error, LimitReached)
                limit = min(job.cycle_limit, _HANG_CYCLES) if hung else job.cycle_limit
                _note(tracer, job)
                await self.driver.send(replace(job, cycle_limit=limit))
        return explain_trace(tracer.close())


def _note(tracer: EngineTracer, job: HostJob) -> None:
    memory = Memory(np.frombuffer(job.image, np.uint8), job.base)
    tracer.note(memory, sorted(job.requests, key=Request.rank), reset=job.reset)
