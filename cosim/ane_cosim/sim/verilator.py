"""Builds a design with Verilator, tuned as docs/cosimulation.md describes.

cocotb's own runner makes every signal public, which keeps Verilator from optimising any of them,
and cannot be interrupted cleanly; this takes only cocotb's `main` and its VPI library.
"""

import os
import shlex
import shutil
import uuid
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from cocotb_tools import config as cocotb_config

from ane_cosim.sim import cache, dump
from ane_cosim.sim.design import Design, top_ports
from ane_cosim.sim.process import build_folder, run_tool
from ane_cosim.sim.tools import Simulator, find_compiler
from ane_golden.tools import search_path

_EXECUTABLE = "simulator"
_MAIN = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
_FLAGS = (
    *("--cc", "--exe", "--vpi", "--prefix", "Vtop", "-o", _EXECUTABLE, "-Mdir", "obj"),
    *("--timescale", "1ns/1ns", "-O3", "--x-assign", "fast", "--x-initial", "fast"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style"),
)
# Verilator's functions hold thousands of stores, and GCC searches them all for each load.
_SHORT_ALIAS_SEARCH = "--param=sccvn-max-alias-queries-per-access=20"


def command(
    simulator: Simulator,
    design: Design,
    modules: dict[str, str],
    *,
    trace: bool,
    on_build: Callable[[], None],
) -> list[str]:
    """The command that runs `modules`, built first if the cache does not have them."""
    top = next(iter(modules))
    shared = [name for name in design.shared_modules if name in modules and not design.looped]
    sources = {"control.vlt": _control_file(top, top_ports(modules), shared)}
    sources |= {f"{name}.v": text for name, text in modules.items()}
    libs = shlex.quote(str(cocotb_config.libs_dir))
    flags = [*_FLAGS, "--top-module", top]
    flags += ["--hierarchical"] if shared else []
    flags += ["--unroll-count", "1"] if design.looped else []
    flags += dump.VERILATOR_BUILD_FLAGS if trace else []
    flags += ["--coverage-line", "--coverage-toggle"] if design.coverage else []
    compiler = find_compiler(simulator.path, search_path())
    chosen = [] if compiler.is_usual else [f"CXX={compiler.command}", f"LINK={compiler.command}"]
    make_flags = [
        *chosen,
        f"OPT_FAST={design.optimisation} {'' if compiler.is_clang else _SHORT_ALIAS_SEARCH}",
        "OPT_GLOBAL=-O2",
        f"USER_LDLIBS=-Wl,-rpath,{libs} -L{libs} -lcocotbvpi_verilator",
    ]
    toolchain = (simulator, version("cocotb"), *chosen)
    runtime = cache.entry_path("runtime", toolchain, trace, bool(shared), bool(design.coverage))

    own_main = [design.main.read_text()] if design.main else []

    def build(entry: Path) -> None:
        on_build()
        with build_folder() as name:
            folder = Path(name)
            for file_name, text in sources.items():
                (folder / file_name).write_text(text)
            shutil.copyfile(_MAIN, folder / "cocotb_main.cpp")
            shutil.copyfile(design.main or _MAIN, folder / "main.cpp")
            run_tool([simulator.path, *flags, *sources, folder / "main.cpp"], folder)
            _compile(folder / "obj", make_flags, runtime)
            shutil.move(folder / "obj" / _EXECUTABLE, entry)

    entry = cache.ensure(
        cache.entry_path("verilator", toolchain, sources, flags, make_flags, *own_main), build
    )
    run_flags = list(dump.VERILATOR_RUN_FLAGS) if trace else []
    if design.coverage:
        run_flags.append(f"+verilator+coverage+file+{design.coverage / uuid.uuid4().hex}.dat")
    return [str(entry / _EXECUTABLE), *run_flags]


def _control_file(top: str, ports: dict[str, bool], shared: list[str]) -> str:
    lines = ["`verilator_config"]
    for port, is_input in ports.items():
        access = "rw" if is_input else "rd"
        lines.append(f'public_flat_{access} -module "{top}" -var "{port}"')
    lines += [f'hier_block -module "{name}"' for name in shared]
    return "\n".join(lines) + "\n"


def _compile(folder: Path, make_flags: list[str], runtime: Path) -> None:
    """Run `make`. Verilator's runtime is most of a small build, so its objects are reused."""
    for compiled in runtime.glob("*.o") if cache.is_whole(runtime) else ():
        shutil.copyfile(compiled, folder / compiled.name)
    run_tool(["make", "-f", "Vtop.mk", f"-j{os.cpu_count() or 1}", *make_flags], folder)

    def keep(entry: Path) -> None:
        for compiled in folder.glob("verilated*.o"):
            shutil.copyfile(compiled, entry / compiled.name)

    cache.ensure(runtime, keep)
