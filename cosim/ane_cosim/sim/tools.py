"""Finds the simulators and checks their versions."""

import functools
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from ane_golden import InputError, ToolError


class SimulatorName(StrEnum):
    """In order of preference."""

    VERILATOR = "verilator"
    ICARUS = "icarus"
    AMARANTH = "amaranth"


@dataclass(frozen=True)
class Simulator:
    name: SimulatorName
    version: str
    path: Path


@dataclass(frozen=True)
class _Requirement:
    command: str
    version_flag: str
    oldest: str
    helpers: tuple[str, ...]
    remedy: str


_REQUIREMENTS = {
    SimulatorName.VERILATOR: _Requirement(
        "verilator",
        "--version",
        "5.036",
        ("make",),
        "install it with `micromamba install -c conda-forge verilator`, or run `make env`",
    ),
    SimulatorName.ICARUS: _Requirement(
        "iverilog",
        "-V",
        "11.0",
        ("vvp",),
        "install your system's or conda-forge's `iverilog` package, or run `make env`",
    ),
}


def search_path() -> str:
    """PATH with this Python's own folder first, so that an environment needs no activation."""
    return os.environ.get("ANESIM_TOOL_PATH") or os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    )


def tool_environment() -> dict[str, str]:
    """The environment for a tool, without the job server of any `make` that started us."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS")}
    return inherited | {"PATH": search_path()}


def find_simulator(name: str | None = None) -> Simulator:
    """The simulator called `name`, or the fastest one that is installed."""
    if name is None:
        for candidate in _REQUIREMENTS:
            try:
                return _probe(candidate, search_path())
            except ToolError:
                continue
        name = SimulatorName.AMARANTH
    if name not in list(SimulatorName):
        raise InputError(f"no simulator is called {name!r}: use {', '.join(SimulatorName)}")
    return _probe(SimulatorName(name), search_path())


def why_not_verilator() -> str:
    """What keeps Verilator from being used, with the remedy; empty if nothing does."""
    try:
        find_simulator(SimulatorName.VERILATOR)
    except ToolError as error:
        return str(error)
    return ""


@functools.cache
def _probe(name: SimulatorName, path: str) -> Simulator:
    if name is SimulatorName.AMARANTH:
        from importlib.metadata import version

        return Simulator(name, version("amaranth"), Path(sys.executable))
    needs = _REQUIREMENTS[name]
    found = shutil.which(needs.command, path=path)
    if found is None:
        raise ToolError(f"{needs.command} was not found: {needs.remedy}")
    installed = _version(found, needs)
    if _numbers(installed) < _numbers(needs.oldest):
        raise ToolError(
            f"{needs.command} {installed} at {found} is too old, cocotb needs {needs.oldest}: "
            f"{needs.remedy}"
        )
    for helper in needs.helpers:
        if shutil.which(helper, path=path) is None:
            raise ToolError(f"{needs.command} needs {helper}, which was not found: install it")
    return Simulator(name, installed, Path(found))


def _version(command: str, needs: _Requirement) -> str:
    try:
        reply = subprocess.run(
            [command, needs.version_flag],
            env=tool_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60,
            check=True,
        ).stdout
    except (OSError, subprocess.SubprocessError):
        reply = ""
    if match := re.search(r"\d+\.\d+", reply):
        return match[0]
    raise ToolError(f"`{command} {needs.version_flag}` gives no version: {needs.remedy}")


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))
