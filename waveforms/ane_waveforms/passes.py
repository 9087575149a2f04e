"""Follows one task through the datapath, for `check` and `follow` alike."""

from collections.abc import Iterator

from ane_golden.regmap.phase import Phase
from ane_waveforms.expected import Expectation
from ane_waveforms.findings import CheckedStep, Reading
from ane_waveforms.loads import Loads
from ane_waveforms.outputs import Output, Outputs
from ane_waveforms.stages import Path
from ane_waveforms.sums import Sum, TermReadings
from ane_waveforms.trace import State, Trace


class TaskPass:
    """Feed it each of the task's cycles that the trace has, in a state that has `names(trace)`."""

    def __init__(
        self, trace: Trace, outputs: Outputs, expected: Expectation, l2_bytes: int
    ) -> None:
        self._trace, self._outputs, self.expected = trace, outputs, expected
        self._l2_bytes, self._has_loads = l2_bytes, bool(Loads.names(trace))
        self._loads: Loads | None = None
        self._phase: int | None = None
        self._whole = False
        outputs.column_step = expected.column_step
        self.reads: list[tuple[Reading, str]] = []
        """The source DMA's in the last cycle, each with what it is for."""

    @staticmethod
    def names(trace: Trace, outputs: Outputs) -> list[str]:
        return ["task.number", "task.phase", "task.keeping", *outputs.names, *Loads.names(trace)]

    def feed(self, cycle: int, state: State) -> Iterator[Output]:
        """The outputs whose derivations end in this cycle."""
        before, self._phase, self.reads = self._phase, state["task.phase"], []
        if self._phase != Phase.RUN:
            yield from self.flush()
            return
        keeping, expected = state["task.keeping"], self.expected
        if before not in (None, Phase.RUN):
            self._whole = True
            if self._has_loads:
                kept = [expected.kept(1 if keeping & 1 else 2)] if keeping else []
                joined = [] if keeping else expected.joined
                self._loads = Loads(self._trace, kept or expected.loaded, joined, self._l2_bytes)
        if self._loads:
            self.reads = list(self._loads.feed(cycle, state))
        if not keeping:
            yield from self._outputs.feed(cycle, state, reducing=expected.run.task.reduces)

    def flush(self) -> Iterator[Output]:
        return self._outputs.flush()

    def holds(self, output: Output) -> bool:
        """Whether the task has such an element."""
        task = self.expected.run.task
        shape = task.out_shape if output.is_term else task.result_shape
        return all(at < size for at, size in zip(output.element, shape, strict=True))

    @property
    def on_lanes(self) -> bool:
        return bool(self.expected.cores and self.expected.cores.task.accumulates)

    def terms(self, output: Output, *, explained: bool) -> Iterator[TermReadings]:
        if (run := self.expected.cores) and self.on_lanes:
            source, latency = self.expected.sources(run)[0], self._trace.engine().latency
            taps = self._outputs.gathers.traced
            yield from Sum(output, run, source, latency, self._loads, explained, taps).terms()

    def steps(self, output: Output, *, explained: bool) -> Iterator[CheckedStep]:
        if self.on_lanes:
            seen = bool(output.steps and output.steps[0].first)
        else:
            seen = self._whole and "reducer.in.valid" in self._trace.widths
        path = Path(output, self.expected, self._loads, explained=explained, inputs_seen=seen)
        return path.steps()
