"""Runs programs or models that keep state, one step after another."""

from collections.abc import Sequence
from functools import partial
from typing import Literal, Self

from ane_cosim.driver import Request
from ane_cosim.host import DramTiming
from ane_cosim.models.following import Follower, Runnable
from ane_cosim.models.running import programs_of, together, warn_of_overflows
from ane_cosim.progress import Progress
from ane_cosim.runner import RunResult, check_fits, check_options, result_of
from ane_cosim.scoreboard import Observer
from ane_cosim.session import DEFAULT_SECONDS, Session
from ane_golden import Image, Machine, MismatchError, Program
from ane_golden.fp16 import Array
from ane_golden.inputs import Inputs
from ane_golden.state import Resident
from ane_hdl.config import Config


class Stepper:
    """The models' programs share one memory, with one copy of their weights and of their states.

    On the `cosim` backend each step is compared with the golden model, every byte of that memory.
    `backend` may change between steps, to simulate only some. `config` defaults as for `run`.
    """

    def __init__(
        self,
        models: Sequence[Runnable],
        config: Config | None = None,
        *,
        backend: Literal["cosim", "golden"] = "cosim",
        simulator: str | None = None,
        dram: DramTiming | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.config, self.backend = check_options(backend, config), backend
        programs = [program for model in models for program in programs_of(model)]
        for program in programs:
            check_fits(program, self.config)
            program.check_outputs()
        self._resident, self._machine = Resident(programs), Machine.like(self.config)
        self._session: Session | None = None
        self._new_session = partial(
            Session, self.config, simulator=simulator, dram=dram, progress=progress
        )

    def step(
        self, model: Runnable, inputs: Inputs, *, seconds: float = DEFAULT_SECONDS
    ) -> RunResult:
        results: list[RunResult] = []

        def engine(program: Program, arrays: Inputs, observe: Observer) -> dict[str, Array]:
            results.append(self._run(self._resident.image(program, arrays), observe, seconds))
            self._resident.advance(program)
            return results[-1].outputs

        follower = Follower(model, self.config, engine=engine, keeps_state=True)
        outputs = follower.run(inputs)
        warn_of_overflows(follower.steps)
        simulated = [result for result in results if result.simulator]
        return together(simulated, outputs, self.backend if results else "host", self.config)

    def _run(self, image: Image, observe: Observer, seconds: float) -> RunResult:
        if self.backend == "golden":
            self._machine.reset()
            for finished in self._machine.steps(image.memory, image.submission):
                observe(finished)
            return RunResult(outputs=image.outputs(), backend="golden", config=self.config)
        session = self._session = self._session or self._new_session()
        request = Request.of(image.submission)
        checked = session.check(
            image.memory, [request], allow_faults=False, seconds=seconds, observe=observe
        )
        if checked.mismatch:
            raise MismatchError(checked.mismatch.message)
        image.memory.write(0, checked.record.image)
        return result_of(session, image, checked)

    def state(self, name: str) -> Array:
        """A view of a state as the next step will read it. Write to it to set the state."""
        return self._resident.state(name)

    def close(self) -> None:
        if self._session:
            self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
