"""Runs the regression against many mutants, all in one build.

Each case runs with a random half of the living mutants switched on, and in a second pass with the
others, so that no mutant always hides another. If it fails, the set is halved until single mutants
remain: a mutant counts as caught only when a case fails with it alone.
"""

import contextlib
import io
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from itertools import product
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from ane_cosim import benches
from ane_cosim.benches.plugin import POOL, SimulatorPool
from ane_cosim.benches.settings import Settings
from ane_cosim.driver import Request
from ane_cosim.progress import Progress
from ane_cosim.session import Checked, Session, engine_design
from ane_cosim.signoff.mutants import Mutant, MutatedDesign
from ane_cosim.signoff.sites import SWITCH_PORT
from ane_cosim.sim.design import Design
from ane_cosim.sim.pins import Pins, reset
from ane_cosim.sim.simulation import Simulation
from ane_golden import InputError, Memory, MismatchError, ToolError

HANG_FACTOR = 4
HANG_CYCLES = 5000
"""A job hangs if it takes this many cycles more than HANG_FACTOR times the healthy design's."""
_JOB_SECONDS = 300.0
_SHORT_FIRST = (
    "one_element",
    "directed[conv",
    "corners_",
    "host_bench",
    "test_random",
    "test_specials",
    "sweeps_",
    "faults_",
)
_UNTIMED_CYCLES = 100_000
"""The limit until the healthy design has run the case, which it does only if a trial fails."""
_LEFT_OUT = ("corpus", "apple")
"""Cases that need the reference files."""
_LONGEST = ("past_kmem", "test_int8", "huge_total", "largest_term")


async def _switch(pins: Pins, mask: int, hosted: bool) -> None:
    pins.set(**{SWITCH_PORT: mask})
    if hosted:  # the last case may have failed in the middle of a register access
        pins.set(s_axil_arvalid=0, s_axil_awvalid=0, s_axil_wvalid=0)
    await reset(pins)


class _MutantPool(SimulatorPool):
    """Hands out mutated designs. Most trials fail, so the engine's simulator outlives a failure."""

    def __init__(self, settings: Settings, mutants: Sequence[Mutant]) -> None:
        super().__init__(settings)
        self._mutants, self._engine = tuple(mutants), engine_design(settings.config)
        self._lasting = SimulatorPool(settings)
        self._switched: dict[Design, Simulation] = {}
        self._runner: object = None
        self.mask = self.longest_job = 0

    def begin_trial(self, mask: int) -> None:
        self.mask, self._switched = mask, {}

    def session(self, **keywords: Any) -> Session:
        if keywords.get("runner", self._runner) != self._runner:
            self.close()  # the last runner's bus models still drive the pins
            self._runner = keywords["runner"]
        return _MutantSession(self, self._settings, keywords)

    def simulation(self, design: Design) -> Simulation:
        if design not in self._switched:
            try:
                self._switched[design] = self._switch(design)
            except ToolError:  # it was ended at its time limit
                self.shut_down()
                self._switched[design] = self._switch(design)
        return self._switched[design]

    def _switch(self, design: Design) -> Simulation:
        values = {each.name: getattr(design, each.name) for each in fields(design)}
        mutated = MutatedDesign(**values, mutants=self._mutants)
        is_engine = design == self._engine
        simulation = (self._lasting.simulation if is_engine else super().simulation)(mutated)
        simulation.call(_switch, self.mask, is_engine, seconds=_JOB_SECONDS)
        return simulation

    def shut_down(self) -> None:
        self.close()
        self._lasting.close()


class _MutantSession(Session):
    """Borrows its simulator from the pool, and gives up early on a mutant that hangs."""

    def __init__(self, pool: _MutantPool, settings: Settings, keywords: dict[str, Any]) -> None:
        super().__init__(settings.config, simulator=settings.simulator, **keywords)
        self._pool = pool

    @property
    def simulation(self) -> Simulation:
        self._simulation = self._pool.simulation(self._design)
        return self._simulation

    def check(self, memory: Memory, requests: Sequence[Request], **options: Any) -> Checked:
        pool = self._pool
        if pool.mask:
            timed = pool.longest_job and HANG_FACTOR * pool.longest_job + HANG_CYCLES
            limit = timed or _UNTIMED_CYCLES
            options |= {"cycle_limit": limit, "seconds": _JOB_SECONDS}
        checked = super().check(memory, requests, **options)
        if not pool.mask:
            pool.longest_job = max(pool.longest_job, *(e.cycles for e in checked.record.events))
        return checked

    def close(self, *, keep_waves: bool = True) -> None:
        self._simulation = None
        super().close()


@dataclass
class Campaign:
    """A pytest plugin, and afterwards the results."""

    settings: Settings
    mutants: Sequence[Mutant]
    progress: Progress
    caught: dict[str, str] = field(default_factory=dict)
    """By the mutant's name, the case that caught it."""
    cases: int = 0
    error: Exception | None = None
    interrupted: bool = False

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.stash[POOL] = self._pool = _MutantPool(self.settings, self.mutants)

    def pytest_sessionfinish(self) -> None:
        self._pool.shut_down()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        def rank(item: pytest.Item) -> list[bool]:
            longest = any(part in item.nodeid for part in _LONGEST)
            return [longest, *(part not in item.nodeid for part in _SHORT_FIRST)]

        try:
            for half, item in product((0, 1), sorted(session.items, key=rank)):
                alive = [i for i, each in enumerate(self.mutants) if each.name not in self.caught]
                halves = random.Random(item.name).getrandbits(len(self.mutants))
                self.cases += 1
                self.progress.stage(f"Case {self.cases}, {len(alive)} alive: {item.name}")
                self._try_case(item, [bit for bit in alive if halves >> bit & 1 == half])
        except (MismatchError, ToolError) as error:
            self.error = error
        return True

    def _try_case(self, item: pytest.Item, suspects: list[int]) -> None:
        self._pool.longest_job = 0
        if not suspects or not self._trial(item, suspects):
            return
        self._require_healthy(item)
        if not self._hunt(item, suspects):
            # The healthy run may have left in L2, or in a buffer, just what a mutant fails to load.
            self._hunt(item, suspects, afresh=True)
        self._require_healthy(item)

    def _require_healthy(self, item: pytest.Item) -> None:
        """Before a hunt, and again after, lest what one left behind convict another."""
        if failure := self._trial(item, []):
            raise MismatchError(f"{item.name} fails with no mutant: {failure}")

    def _hunt(
        self,
        item: pytest.Item,
        suspects: list[int],
        *,
        must_fail: bool = False,
        afresh: bool = False,
    ) -> bool:
        """Whether the case fails with `suspects`. With `must_fail`, a set is split untried."""
        if len(suspects) == 1 or not must_fail:
            if afresh:
                self._pool.shut_down()
            if not self._trial(item, suspects):
                return False
        if len(suspects) == 1:
            self.caught[self.mutants[suspects[0]].name] = item.name
        else:
            middle = len(suspects) // 2
            in_first = self._hunt(item, suspects[:middle], afresh=afresh)
            self._hunt(item, suspects[middle:], must_fail=not in_first, afresh=afresh)
        return True

    def _trial(self, item: pytest.Item, switched_on: list[int]) -> str | None:
        """Why the case failed, if it did."""
        self._pool.begin_trial(sum(1 << bit for bit in switched_on))
        for report in runtestprotocol(item, log=False):
            if ("exit_status", ToolError.exit_status) in report.user_properties:
                raise ToolError(report.longreprtext)
            if report.failed:
                return report.longreprtext
        return None


def run_campaign(
    settings: Settings,
    mutants: Sequence[Mutant],
    pattern: str | None = None,
    progress: Progress | None = None,
) -> Campaign:
    """`pattern` selects among the cases."""
    campaign = Campaign(settings, mutants, progress or Progress())
    folder = Path(benches.__file__).parent
    selection = f"not ({' or '.join(_LEFT_OUT)})" + (f" and ({pattern})" if pattern else "")
    arguments = [str(folder), f"--config-file={folder / 'pytest.ini'}", "--capture=no"]
    with contextlib.redirect_stdout(io.StringIO()):
        arguments += [*settings.options("--ane-"), "-k", selection, "--tb=line"]
        code = pytest.main(arguments, plugins=[campaign])
    if campaign.error:
        raise campaign.error
    if code == pytest.ExitCode.INTERRUPTED:
        campaign.interrupted = True
        return campaign
    if code in (pytest.ExitCode.USAGE_ERROR, pytest.ExitCode.NO_TESTS_COLLECTED):
        raise InputError(f"no case matches {pattern!r}: try a bench, such as lane or random")
    if code:
        raise ToolError(f"pytest could not run the benches: {code!r}")
    return campaign
