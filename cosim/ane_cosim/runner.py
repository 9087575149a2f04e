"""Runs a program on arrays, and returns arrays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ane_cosim.driver import Request, TaskCounters
from ane_cosim.host import DramTiming
from ane_cosim.progress import Progress
from ane_cosim.scoreboard import Mismatch, Observer
from ane_cosim.session import DEFAULT_SECONDS, Checked, Session
from ane_golden import (
    Image,
    InputError,
    Memory,
    MismatchError,
    Program,
    check_program,
    load_program,
    place,
    run_program,
)
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_golden.regmap.modes import Generation
from ane_hdl.config import KIB, PRESETS, Config


@dataclass(frozen=True, kw_only=True, eq=False)
class RunResult:
    """From the `golden` backend, only `outputs`, `backend` and `config` are set."""

    outputs: dict[str, Array] = field(repr=False)
    """By name. From the `cosim` backend, what the hardware wrote."""
    backend: str
    config: Config
    simulator: str | None = None
    mismatch: Mismatch | None = None
    cycles: int | None = None
    """From the doorbell to the interrupt, by the hardware's own counter."""
    sim_seconds: float | None = None
    """The wall-clock time of those cycles."""
    macs: int | None = None
    """Useful MACs in the whole program."""
    counters: tuple[TaskCounters, ...] = field(default=(), repr=False)
    """For each task; for the last `config.log_depth` if there are more."""
    stretches: int | None = None
    """If the program was simulated in parts, how many. `cycles` and `sim_seconds` are then sums."""

    @property
    def match(self) -> bool | None:
        """Whether all of memory equals the golden model's; None if nothing was compared."""
        return None if self.simulator is None else self.mismatch is None

    @property
    def utilisation(self) -> float | None:
        """Useful MACs / (lanes x cycles). 8-bit work can reach 2."""
        if self.macs is None or not self.cycles:
            return None
        return self.macs / (self.config.cores * self.config.lanes * self.cycles)


def run(
    program: Program | str | os.PathLike[str],
    inputs: Inputs,
    config: Config | None = None,
    *,
    backend: Literal["cosim", "golden"] = "cosim",
    simulator: str | None = None,
    dram: DramTiming | None = None,
    waves: str | os.PathLike[str] | None = None,
    cycle_limit: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    progress: Progress | None = None,
    check: bool = True,
    verilog: Sequence[str | os.PathLike[str]] = (),
) -> RunResult:
    """Run a program, or a program file, on inputs given by name or in order.

    `config` defaults to the `small` preset, or for the golden model to `m1`. With `check`, a
    difference from the golden model raises MismatchError; without, it is in the result.
    The modules in the `verilog` files replace the engine's of the same names.
    """
    if not isinstance(program, Program):
        program = load_program(program)
    config = check_options(backend, config, waves, verilog)
    if backend == "golden":
        check_fits(program, config)
        outputs = run_program(program, inputs, l2_bytes=config.l2_bytes, numerics=config.numerics)
        return RunResult(outputs=outputs, backend=backend, config=config)
    with Session(
        config, simulator=simulator, dram=dram, waves=waves, progress=progress, verilog=verilog
    ) as session:
        return run_in(
            session, program, inputs, cycle_limit=cycle_limit, seconds=seconds, check=check
        )


def run_in(
    session: Session,
    program: Program,
    inputs: Inputs,
    *,
    cycle_limit: int | None = None,
    seconds: float = DEFAULT_SECONDS,
    check: bool = True,
    observe: Observer | None = None,
) -> RunResult:
    """As `run`, on a simulator that stays up between programs. L2 keeps its contents."""
    check_fits(program, session.config)
    image = place(program, inputs)
    checked = session.check(
        image.memory,
        [Request.of(image.submission)],
        allow_faults=False,
        cycle_limit=cycle_limit,
        seconds=seconds,
        observe=observe,
    )
    program.check_outputs()
    if check and checked.mismatch:
        raise MismatchError(checked.mismatch.message)
    return result_of(session, image, checked)


def result_of(session: Session, image: Image, checked: Checked) -> RunResult:
    record = checked.record
    return RunResult(
        outputs=image.outputs(Memory(np.frombuffer(record.image, np.uint8), image.memory.base)),
        backend="cosim",
        config=session.config,
        simulator=str(session.simulator.name),
        mismatch=checked.mismatch,
        cycles=sum(event.cycles for event in record.events),
        sim_seconds=record.seconds,
        macs=sum(each.task.macs for each in checked.prediction.tasks),
        counters=tuple(record.counters),
    )


def check_options(
    backend: str,
    config: Config | None,
    waves: str | os.PathLike[str] | None = None,
    verilog: Sequence[object] = (),
    *,
    backends: Sequence[str] = ("cosim", "golden"),
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Config:
    """Refuse options that contradict each other. Returns `config`, or the backend's default."""
    if backend not in backends:
        raise InputError(f"no backend is called {backend!r}: use {' or '.join(backends)}")
    parallel = jobs not in (None, 1) or scheduler is not None
    name = "the golden model" if backend == "golden" else "an estimate"
    if backend != "cosim" and waves is not None:
        raise InputError(f"{name} has no waveform: use the cosim backend")
    if backend != "cosim" and verilog:
        raise InputError(f"{name} runs no Verilog: use the cosim backend")
    if backend != "cosim" and parallel:
        raise InputError(f"{name} needs no simulators to share out: use the cosim backend")
    if parallel and waves is not None:
        raise InputError("a waveform is one simulator's: trace with one job, and no scheduler")
    return config or PRESETS["small" if backend == "cosim" else "m1"]


def check_l2(program: Program, config: Config) -> None:
    """Refuse a program that needs more L2 than `config` has, and name the presets that fit."""
    if (needed := program.l2_bytes) > config.l2_bytes:
        fitting = [name for name, preset in PRESETS.items() if preset.l2_bytes >= needed]
        remedy = f"use the preset {' or '.join(fitting)}" if fitting else "no preset has that much"
        raise InputError(
            f"the program needs {needed:,} bytes ({-(-needed // KIB)} KiB) of L2, and this "
            f"configuration has {config.l2_bytes // KIB} KiB: {remedy}"
        )


def check_fits(program: Program, config: Config) -> None:
    """Refuse a program that `config` lacks a feature for, or has too little L2 for."""
    if program.generation == Generation.M4 and not config.features.m4_decoder:
        fitting = [name for name, preset in PRESETS.items() if preset.features.m4_decoder]
        raise InputError(
            "the program is for the M4, and this configuration has no M4 decoder "
            f"(m4_decoder is off): use one of the presets {', '.join(fitting)}"
        )
    check_program(program, config.features, config.numerics)
    check_l2(program, config)
