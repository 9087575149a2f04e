"""The steps from Verilog to a routed ECP5: what each tool is told, and what it reports."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from ane_cosim.sim.own_verilog import OWN, substitute
from ane_fpga.synthesis.fixture import FIXTURE, fixture
from ane_fpga.synthesis.resources import LARGEST, Ecp5Resources, XilinxResources
from ane_hdl.verilog.ports import ports_of

ECP5_FIRST_STEP = "-run :coarse"
_SOFT_ADDER_BITS = 13


def part_number(device: str) -> str:
    """The slowest grade, in the ULX3S's package."""
    return f"LFE5U-{device}-6BG381"


class Tools(Protocol):
    """Runs a tool in `folder`, and raises if it fails. YoWASP needs relative paths."""

    folder: Path

    def run(self, tool: str, *arguments: str) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Routed:
    lut4: int
    """With those that packing adds, to enter and leave carry chains."""
    fmax_mhz: float
    critical_path: tuple[str, str]
    """The cells at its two ends."""


@dataclass(frozen=True, kw_only=True)
class ModuleArea:
    module: str
    copies: int
    ecp5: Ecp5Resources
    """Of all the copies together, without the modules inside them."""


def ecp5_steps(
    top: str, *, flatten: bool, crowded: bool, device: str = LARGEST, checked: bool = False
) -> list[str]:
    """The rest of `synth_ecp5`, after ECP5_FIRST_STEP, with the changes that suit this design.

    If `checked`, other people's memories keep their behaviour when a word is read as it is written.
    """
    synth = f"synth_ecp5 -top {top}"
    limits = "-D DSP_A_MAXWIDTH=18 -D DSP_B_MAXWIDTH=18 -D DSP_A_MINWIDTH=5 -D DSP_B_MINWIDTH=5"
    return [
        # The coarse step, without `share`, which is slow and puts multiplexers before multipliers.
        "proc; flatten" if flatten else "proc",
        "opt_expr; opt_clean; opt -nodffe -nosdff; opt; wreduce; peepopt; opt_clean",
        # A queue's constant columns go, and then those of the queue that it feeds.
        *["opt -mux_undef; opt_mem"] * 2,
        "opt -mux_undef; wreduce; opt_clean",
        "techmap -map +/cmp2lut.v -D LUT_WIDTH=4; opt_expr; opt_clean",
        f"techmap -map +/mul2dsp.v {limits} -D DSP_NAME=$__MUL18X18",
        "techmap -map +/lattice/dsp_map_18x18.v",
        "chtype -set $mul t:$__soft_mul",
        "alumacc; opt",
        # The engine never uses a word that it reads while writing it.
        *(["setattr -set no_rw_check 1 m:ane_engine.*"] if checked else []),
        f"memory -nomap {'' if checked else '-no-rw-check'}; opt_clean",
        # A carry chain wastes a LUT at each end, which adds up where every LUT counts.
        *([f"techmap t:$alu r:Y_WIDTH<={_SOFT_ADDER_BITS} %i"] if device != LARGEST else []),
        f"{synth} -run map_ram:map_luts",
        # In a crowded device a wire takes about 900 ps, and wide LUTs, which save wires, are worth
        # their area. Elsewhere they cost a fifth more and gain nothing.
        "abc9 -W 900" if crowded else "abc9 -W 300 -maxlut 4",
        "clean",
        f"{synth} -run map_cells:json",
    ]


def map_to_ecp5(
    tools: Tools,
    modules: Mapping[str, str],
    own: Sequence[Path] = (),
    *,
    flatten: bool,
    crowded: bool = False,
    device: str = LARGEST,
) -> Ecp5Resources:
    """Synthesise the first of `modules` inside the fixture, for `route`; count it alone.

    The modules in the files `own` replace those of the same names.
    Without `flatten`, each module is mapped once however often it is used, which is far quicker.
    """
    top = next(iter(modules))
    sources = substitute(modules, own, top_too=True)
    sources[FIXTURE] = fixture(top, ports_of(modules[top]))
    commands = [
        f"setattr -mod -set keep_hierarchy 1 {top}",
        f"synth_ecp5 -top {FIXTURE} {ECP5_FIRST_STEP}",
        *ecp5_steps(FIXTURE, flatten=flatten, crowded=crowded, device=device),
        *(["write_json top.json"] if flatten else []),
    ]
    return Ecp5Resources.from_cells(_synthesise(tools, "ecp5", top, sources, commands))


def map_to_xilinx(
    tools: Tools, modules: Mapping[str, str], own: Sequence[Path] = ()
) -> XilinxResources:
    top, sources = next(iter(modules)), substitute(modules, own, top_too=True)
    command = f"synth_xilinx -family xc7 -noiopad -noclkbuf -top {top}"
    return XilinxResources.from_cells(_synthesise(tools, "xilinx", top, sources, [command]))


def _synthesise(
    tools: Tools, name: str, top: str, sources: Mapping[str, str], commands: list[str]
) -> dict[str, int]:
    script = []
    for stem, text in sources.items():
        (tools.folder / f"{stem}.v").write_text(text, encoding="utf-8")
        # Verilator reads users' files as SystemVerilog too.
        script.append(f"read_verilog {'-sv ' * stem.startswith(OWN)}{stem}.v")
    script += [*commands, count_command(name)]
    (tools.folder / f"{name}.ys").write_text("\n".join(script) + "\n")
    tools.run("yosys", "-q", "-l", f"{name}.log", f"{name}.ys")
    return counted_cells(tools, name, top)


def count_command(name: str) -> str:
    return f"tee -q -o {name}-cells.json stat -json"


def _modules(tools: Tools, name: str, top: str) -> dict[str, tuple[int, Counter[str]]]:
    """Each module in and below `top`: its copies, and the primitives that they hold directly."""
    report = json.loads((tools.folder / f"{name}-cells.json").read_text())["modules"]
    modules = {module.lstrip("\\"): entry["num_cells_by_type"] for module, entry in report.items()}
    copies = Counter[str]()

    def add(module: str, times: int) -> None:
        copies[module] += times
        for cell in modules[module].keys() & modules.keys():
            add(cell, times * modules[module][cell])

    add(top, 1)
    return {
        module: (
            times,
            Counter({c: times * n for c, n in modules[module].items() if c not in modules}),
        )
        for module, times in copies.items()
    }


def counted_cells(tools: Tools, name: str, top: str) -> dict[str, int]:
    """The primitives in and below `top`, as `count_command(name)` recorded them."""
    return sum((cells for _, cells in _modules(tools, name, top).values()), Counter[str]())


def breakdown(tools: Tools, top: str) -> list[ModuleArea]:
    """After `map_to_ecp5` without `flatten`; the largest first."""
    areas = [
        ModuleArea(module=module, copies=copies, ecp5=Ecp5Resources.from_cells(cells))
        for module, (copies, cells) in _modules(tools, "ecp5", top).items()
    ]
    return sorted(areas, key=lambda area: (-area.ecp5.lut4, area.module))


def route(
    tools: Tools, *options: str, mhz: float, seed: int, crowded: bool, device: str = LARGEST
) -> Routed:
    """Place and route `top.json`, aiming at `mhz`. Missing that is a result, not an error."""
    # The default placer needs half a minute an iteration in a device that is three quarters full.
    options += ("--placer", "static") if crowded else ()
    tools.run(
        "nextpnr-ecp5",
        *(f"--{device.removesuffix('F')}k", "--package", "CABGA381", "--speed", "6"),
        *("--json", "top.json", "--freq", f"{mhz:g}", "--seed", str(seed), "--timing-allow-fail"),
        *("--quiet", "--log", "nextpnr.log", "--report", "nextpnr.json", *options),
    )
    report = json.loads((tools.folder / "nextpnr.json").read_text())
    clock = min(report["fmax"], key=lambda name: report["fmax"][name]["achieved"])
    edge = f"posedge {clock}"
    path = next(p["path"] for p in report["critical_paths"] if p["from"] == p["to"] == edge)
    return Routed(
        lut4=report["utilization"]["TRELLIS_COMB"]["used"],
        fmax_mhz=round(report["fmax"][clock]["achieved"], 2),
        critical_path=(path[0]["to"]["cell"], path[-1]["to"]["cell"]),
    )
