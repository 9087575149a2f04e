"""The pytest plugin behind `anesim regress --coverage`. Each process leaves files in a folder."""

import copy
import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ane_cosim.benches.plugin import POOL, SETTINGS, SimulatorPool
from ane_cosim.benches.settings import Settings
from ane_cosim.driver import Request
from ane_cosim.session import Checked, Session
from ane_cosim.signoff.plan import TASK_POINTS, fault_point
from ane_cosim.signoff.sample import Sample
from ane_golden import Memory, TaskFault
from ane_hdl.config import Config


class SampledSession(Session):
    """Adds to `reached` the points in each job whose results the hardware got exactly right."""

    reached: set[str]

    def check(self, memory: Memory, requests: Sequence[Request], **options: Any) -> Checked:
        machine = copy.deepcopy(self.machine)
        checked = super().check(memory, requests, **options)
        if checked.mismatch:
            return checked
        if checked.record.fault:
            self.reached.add(fault_point(checked.record.fault.fault))
        if options.get("reset", True):
            machine.reset()
        memory = memory.copy()
        for request in checked.prediction.requests:
            with suppress(TaskFault):
                for run in machine.steps(memory, request.submission):
                    sample, open_points = (
                        Sample(run, self.config),
                        TASK_POINTS.keys() - self.reached,
                    )
                    self.reached.update(name for name in open_points if TASK_POINTS[name](sample))
        return checked


class _CoveragePool(SimulatorPool):
    """Only the whole engine is measured: a unit bench's modules have other parameters."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        super().__init__(settings)
        self.folder = folder
        self.reached: set[str] = set()

    def _new_session(self, config: Config, **keywords: Any) -> Session:
        if self._settings.simulator == "verilator":
            keywords["design"] = replace(
                keywords["design"], coverage=self.folder, shared_modules=()
            )
        session = SampledSession(config, **keywords)
        session.reached = self.reached
        return session


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("anesim").addoption("--ane-coverage", type=Path)


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    config.stash[POOL] = _CoveragePool(config.stash[SETTINGS], config.option.ane_coverage)


def pytest_sessionfinish(session: pytest.Session) -> None:
    pool = session.config.stash[POOL]
    assert isinstance(pool, _CoveragePool)
    (pool.folder / f"{uuid.uuid4().hex}.json").write_text(json.dumps(sorted(pool.reached)))
