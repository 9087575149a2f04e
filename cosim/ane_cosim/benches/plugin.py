"""The pytest plugin behind `anesim regress`: options, shards, seeds and shared simulators."""

import contextlib
import re
import zlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pytest

from ane_cosim.benches.settings import Settings, Shard
from ane_cosim.diagnosis import Diagnoser
from ane_cosim.progress import Progress
from ane_cosim.session import Session, engine_design
from ane_cosim.sim.design import Design
from ane_cosim.sim.simulation import Simulation
from ane_cosim.sim.tools import find_simulator
from ane_cosim.tracing.request import Tracing
from ane_golden import AneError, MismatchError, ToolError
from ane_golden.errors import Lacking
from ane_golden.regmap.choices import assignments
from ane_hdl.config import PRESETS, Config, Numerics
from ane_waveforms import Window

CASE_SECONDS = 1800.0
SETTINGS = pytest.StashKey[Settings]()
_TOOL_FAILED = pytest.StashKey[bool]()
_INDICES = {"random_index": 1, "rare_index": 5}
"""A bench that takes one of these runs once for so many random cases."""
_SAMPLED_VARIANTS = 4
_NEVER_SAMPLED = ("event_overflow", "eight_queues", "work_arrives", "int8_reading", "binade")
"""Each takes thousands of cycles."""
Running = TypeVar("Running", Session, Simulation)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("anesim", "the options of `anesim regress`, with ane- in front")
    group.addoption("--ane-preset", default="small", choices=list(PRESETS))
    for name in ("cores", "lanes"):
        group.addoption(f"--ane-{name}", type=int)
    for name in ("set", "numerics"):
        group.addoption(f"--ane-{name}", default="")
    group.addoption("--ane-sim")
    group.addoption("--ane-seed", type=int, default=0)
    group.addoption("--ane-random-cases", type=int, default=10)
    group.addoption("--ane-verilog", type=Path, action="append", default=[])
    group.addoption("--ane-shard", default="1/1")
    group.addoption("--ane-waves", type=Path, help="a folder, for one VCD a case")
    group.addoption("--ane-waves-scope", default=Tracing.scope)
    group.addoption("--ane-waves-task", type=int)
    group.addoption("--ane-waves-cycles", type=Window.parse, default=Window())
    group.addoption("--ane-diagnose", type=Path, help="a folder, for traces of failed cases")


def pytest_configure(config: pytest.Config) -> None:
    option, preset = config.option, PRESETS[config.option.ane_preset]
    cores, lanes = option.ane_cores or preset.cores, option.ane_lanes or preset.lanes
    changes = {"cores": cores, "lanes": lanes} | assignments(option.ane_set)
    config.stash[SETTINGS] = Settings(
        preset=option.ane_preset,
        config=replace(preset, numerics=Numerics.parse(option.ane_numerics)).changed(changes),
        simulator=str(find_simulator(option.ane_sim).name),
        seed=option.ane_seed,
        random_cases=option.ane_random_cases,
        own_verilog=tuple(option.ane_verilog),
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = metafunc.config.stash[SETTINGS].random_cases
    for name, one_in in _INDICES.items():
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, range(-(-cases // one_in)))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    items.sort(key=lambda item: item.path.stem != "cocotb_testbenches")
    if config.stash[SETTINGS].simulator == "amaranth" and not config.option.keyword:
        _skip_all_but_a_sample(items)
    shard = Shard.parse(config.option.ane_shard)
    items[:] = [item for position, item in enumerate(items) if shard.holds(position)]


def _skip_all_but_a_sample(items: list[pytest.Item]) -> None:
    """Keeps a few variants of each case, evenly spread. Random programs have their own count."""
    skip = pytest.mark.skip("Amaranth's simulator runs a sample of the cases; -k selects any")
    for function, group in groupby(items, lambda item: item.name.partition("[")[0]):
        variants = [] if function == "test_cocotb" else list(group)
        step = 1 if function == "test_random" else -(-len(variants) // _SAMPLED_VARIANTS)
        for position, item in enumerate(variants):
            if position % step or any(part in item.name for part in _NEVER_SAMPLED):
                item.add_marker(skip)


def pytest_runtest_setup(item: pytest.Item) -> None:
    # The regression has failed by now, and every further case would repeat a failing build.
    if _TOOL_FAILED in item.config.stash:
        pytest.skip("a tool failed in an earlier case")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None]:
    try:
        return (yield)
    except Lacking:
        pytest.skip("some programs need more features than this configuration has")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and call.excinfo is not None:
        error = call.excinfo.value
        expected = isinstance(error, AneError)
        if isinstance(error, ToolError):
            item.config.stash[_TOOL_FAILED] = True
            report.user_properties.append(("exit_status", error.exit_status))
        command = item.config.stash[SETTINGS].reproduce(item.name)
        report.longrepr = f"{error if expected else report.longreprtext}\nReproduce: {command}"
        item.config.stash[POOL].close()
    return report


class Relay(Progress):
    """Tells `Results` the stages of a case, through a hook that xdist forwards at once."""

    case: pytest.Item | None = None

    def stage(self, description: str) -> None:
        if self.case is not None:
            location = ("", None, description)
            self.case.ihook.pytest_runtest_logstart(nodeid=self.case.nodeid, location=location)


class SimulatorPool:
    """The simulators that cases share. With `waves`, each case has its own, and its own trace."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running: dict[object, Any] = {}
        self.waves: Tracing | None = None
        self.progress = Relay()
        self.diagnoser = Diagnoser(progress=self.progress)

    def session(self, **keywords: Any) -> Session:
        config, simulator = self._settings.config, self._settings.simulator
        keywords["design"] = self.adapted(keywords.get("design") or engine_design(config))
        return self._shared(
            tuple(keywords.items()),
            lambda: self._new_session(
                config, simulator=simulator, waves=self.waves, progress=self.progress, **keywords
            ),
        )

    def _new_session(self, config: Config, **keywords: Any) -> Session:
        return Session(config, **keywords)

    def adapted(self, design: Design) -> Design:
        return replace(design, own_verilog=self._settings.own_verilog)

    def simulation(self, design: Design) -> Simulation:
        simulator, design = find_simulator(self._settings.simulator), self.adapted(design)
        dump = None if self.waves is None else Path(self.waves)
        return self._shared(
            design, lambda: Simulation(design, simulator, waves=dump, progress=self.progress)
        )

    def _shared(self, key: object, start: Callable[[], Running]) -> Running:
        if key not in self._running:
            self._running[key] = start()
        running: Running = self._running[key]
        return running

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._running:
                stack.callback(self._running.popitem()[1].close)


POOL = pytest.StashKey[SimulatorPool]()


def pytest_sessionstart(session: pytest.Session) -> None:
    session.config.stash[POOL] = SimulatorPool(session.config.stash[SETTINGS])


def pytest_sessionfinish(session: pytest.Session) -> None:
    session.config.stash[POOL].close()


@pytest.fixture
def settings(request: pytest.FixtureRequest) -> Settings:
    return request.config.stash[SETTINGS]


@pytest.fixture
def pool(request: pytest.FixtureRequest) -> Iterator[SimulatorPool]:
    shared, folder = request.config.stash[POOL], request.config.option.ane_waves
    option, name = request.config.option, re.sub(r"\W+", "-", request.node.name).strip("-")
    shared.progress.case = request.node
    if option.ane_diagnose is not None:
        shared.diagnoser.path = option.ane_diagnose / f"{name}-failure.vcd"
    if folder is not None:
        window = {"task": option.ane_waves_task, "cycles": option.ane_waves_cycles}
        shared.waves = Tracing(folder / f"{name}.vcd", option.ane_waves_scope, **window)
    yield shared
    if folder is not None:
        shared.close()


@pytest.fixture
def rng(request: pytest.FixtureRequest, settings: Settings) -> np.random.Generator:
    """Depends on the seed and the case's name, and not on which other cases run."""
    return np.random.default_rng([settings.seed, zlib.crc32(request.node.name.encode())])


@dataclass
class Tally:
    """What a case has compared. It goes into the table, and into the JUnit file."""

    properties: list[tuple[str, object]]

    def add(self, *, vectors: int, cycles: int) -> None:
        self.properties += [("vectors", int(vectors)), ("cycles", int(cycles))]


@pytest.fixture
def tally(request: pytest.FixtureRequest) -> Tally:
    return Tally(request.node.user_properties)


def require(condition: object, message: str) -> None:
    """Fail the case with a message and no traceback."""
    if not condition:
        raise MismatchError(message)
