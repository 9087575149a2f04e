"""What the engine benches share: run, compare with the golden model, count."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
import pytest

from ane_cosim.benches.directed import MadeFor
from ane_cosim.benches.directed_modes import PROGRAMS
from ane_cosim.benches.plugin import CASE_SECONDS, Tally, require
from ane_cosim.benches.results import FAILED
from ane_cosim.diagnosis import Diagnoser
from ane_cosim.driver import Request
from ane_cosim.host import DramTiming, Record
from ane_cosim.session import Checked, Session, request_for
from ane_golden import (
    Builder,
    Fault,
    Format,
    Generation,
    Image,
    Memory,
    Program,
    check_program,
    place,
)
from ane_golden.errors import Lacking
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs

_MOST_STEPS = {"icarus": 20_000, "amaranth": 5_000}
"""Operations for each lane in one case, beyond which a simulator would take many minutes."""


_SHORT = ["one_element", "conv1x1", "mask_only", "matmul_through_l2", "offset_and_gain"]


@dataclass
class EngineBench:
    session: Session
    tally: Tally
    diagnoser: Diagnoser = field(default_factory=Diagnoser)

    @property
    def made_for(self) -> MadeFor:
        return {"features": self.session.config.features, "numerics": self.session.config.numerics}

    def builder(self, generation: Generation = Generation.M1) -> Builder:
        return Builder(generation=generation, **self.made_for)

    def program(self, name: str, rng: np.random.Generator) -> Program:
        """One of the directed programs, made for this engine."""
        return PROGRAMS[name](rng, **self.made_for)

    def short_programs(self, count: int, rng: np.random.Generator) -> list[Program]:
        """Of various kinds, as far as this engine has them."""
        programs: list[Program] = []
        for name in cycle(rng.permutation(_SHORT)):
            with suppress(Lacking):
                programs.append(self.program(name, rng))
            if len(programs) == count:
                break
        return programs

    @contextmanager
    def memory(self, timing: DramTiming) -> Iterator[None]:
        """The session is shared, so its usual memory comes back afterwards."""
        usual, self.session.dram = self.session.dram, timing
        try:
            yield
        finally:
            self.session.dram = usual

    def needs(self, *features: str) -> None:
        for name in features:
            if not getattr(self.session.config.features, name):
                pytest.skip(f"this configuration lacks {name}")

    def needs_verilator(self) -> None:
        if (simulator := self.session.simulator.name) in _MOST_STEPS:
            pytest.skip(f"some programs are too long for {simulator}; Verilator runs them")

    def needs_the_chips_numerics(self) -> None:
        if self.session.config.numerics.changes:
            pytest.skip("readings from chips hold only for the chip's numerics")

    def check(
        self, memory: Memory, requests: Sequence[Request], *, reset: bool = True, held: bool = False
    ) -> Checked:
        def job(session: Session) -> Checked:
            return session.check(memory, requests, reset=reset, held=held, seconds=CASE_SECONDS)

        checked = job(self.session)
        if checked.mismatch:
            self.diagnoser.progress.stage(FAILED + checked.mismatch.message)
            require(False, checked.mismatch.message + self.diagnoser.explain(self.session, job))
        prediction = checked.prediction
        self.tally.add(
            vectors=prediction.elements + len(prediction.faults),
            cycles=max(event.cycles for event in checked.record.events),
        )
        return checked

    def run(
        self,
        program: Program,
        inputs: Inputs,
        *,
        reset: bool = True,
        base: int = 0,
        seed: int | None = None,
    ) -> dict[str, Array]:
        """What the hardware wrote for a valid program; `base` and `seed` move its buffers."""
        image = place(program, inputs, base=base, seed=seed)
        record = self.run_image(image, reset=reset).record
        return image.outputs(Memory(np.frombuffer(record.image, np.uint8), base))

    def run_image(self, image: Image, *, reset: bool = True) -> Checked:
        self.skip_if_unfit(image.program)
        if image.memory.end > 1 << self.session.config.features.address_bits:
            pytest.skip("some programs need more address bits than this configuration has")
        checked = self.check(image.memory, [request_for(image)], reset=reset)
        for fault in checked.prediction.faults:
            require(False, f"a program that should be valid faulted: {fault.error}")
        return checked

    def expect(self, fault: Fault, program: Program) -> Record:
        """Runs it with no reset before."""
        if fault != Fault.UNIMPLEMENTED_MODE:
            check_program(program, **self.made_for)
        image = place(program, random_inputs(program, np.random.default_rng(0)))
        record = self.check(image.memory, [request_for(image)], reset=False).record
        found = record.events[0].fault
        require(found == fault, f"the program gave {found.name}, not {fault.name}")
        return record

    def skip_if_unfit(self, program: Program) -> None:
        config, simulator = self.session.config, self.session.simulator.name
        check_program(program, config.features, config.numerics)
        if program.l2_bytes > config.l2_bytes:
            pytest.skip("some programs need more L2 than this configuration has")
        steps = sum(task.operations for task in program.tasks()) / config.lanes
        if steps > _MOST_STEPS.get(simulator, steps):
            self.needs_verilator()


def random_inputs(program: Program, rng: np.random.Generator) -> list[Array]:
    """Ordinary values; the random bench has the extraordinary ones."""
    return [
        rng.normal(size=port.shape)
        if port.tensor.format == Format.FP16
        else rng.integers(0, 256, port.shape, np.uint8).view(port.tensor.dtype)
        for port in program.inputs
    ]
