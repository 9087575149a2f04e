"""Which mutants no program can tell from the healthy design by its results."""

import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ane_cosim.progress import Progress
from ane_cosim.signoff.mutants import Mutant, planter
from ane_cosim.signoff.sites import SWITCH_PORT
from ane_cosim.sim.process import build_folder, run_tool
from ane_cosim.sim.tools import find_synthesis_tool
from ane_hdl.lib.block import Block
from ane_hdl.verilog import emit

_ARGUED = Path(__file__).with_name("equivalent.toml")
_SOLVER_SECONDS = 20


def argued_equivalent() -> dict[str, dict[str, str]]:
    """By kind and then by name, why each changes no result. These reasons are not proved."""
    return tomllib.loads(_ARGUED.read_text())


def proved_equivalent(
    block: Block, mutants: Sequence[Mutant], progress: Progress | None = None
) -> Iterator[str]:
    """The names of those whose module acts as the healthy one does, from any state, on any input.

    Registers, memories and inner modules are cut out and become ports. So a mutant that differs
    only where the rest of the design never goes is not proved here.
    """
    modules = emit(block, rewrite=planter(mutants, switchable=True))
    for bit, mutant in enumerate(mutants):
        (progress or Progress()).stage(f"Trying to prove {mutant.name}")
        switches = [f"{len(mutants)}'h{mask:x}" for mask in (0, 1 << bit)]
        changed = (name for name in modules if re.fullmatch(mutant.module, name))
        if all(_same_logic(name, modules, switches) for name in changed):
            yield mutant.name


def _same_logic(module: str, modules: Mapping[str, str], switches: Sequence[str]) -> bool:
    script = ["read_verilog -lib inner.v", "read_verilog outer.v", "proc; memory_collect"]
    for side, switch in zip(("healthy", "mutated"), switches, strict=True):
        script += [f"copy {module} {side}", f"cd {side}", f"delete -port w:{SWITCH_PORT}"]
        script += [f"connect -nounset -set {SWITCH_PORT} {switch}", "cd"]
    script += [
        f"delete {module}; setundef -zero; opt_clean",
        "expose -shared -evert t:$mem_v2 t:ane_*",
        "expose -shared -evert-dff t:$dff",
        f"delete -port w:*.c w:*.{SWITCH_PORT}",  # the registers' clocks get arbitrary names
        "miter -equiv -flatten healthy mutated miter",
        "hierarchy -top miter",
        # One step says nothing of any state that was not cut out.
        "tee -o uncut.txt select -list t:$dff t:$mem_v2 t:ane_*",
        "delete t:$dff t:$mem_v2 t:ane_*; opt -fast",
        f"sat -timeout {_SOLVER_SECONDS} -prove trigger 0",
    ]
    outer = modules[module]
    inner = "\n".join(text for name, text in modules.items() if name != module and name in outer)
    with build_folder() as path:
        folder = Path(path)
        for stem, text in {"inner": inner, "outer": outer}.items():
            (folder / f"{stem}.v").write_text(text, encoding="utf-8")
        yosys = find_synthesis_tool("yosys")
        run_tool([yosys, "-q", "-l", "proof.log", "-p", "; ".join(script)], folder)
        uncut, log = ((folder / file).read_text() for file in ("uncut.txt", "proof.log"))
    return not uncut.strip() and "no model found: SUCCESS" in log
