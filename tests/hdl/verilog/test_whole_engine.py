"""The `tiny` engine from our writer beside the one from Amaranth's backend, running programs."""

import os
import re
from dataclasses import replace

import pytest
from amaranth.back import verilog as amaranth_verilog

from ane_cosim import Session, run_in
from ane_cosim.session import engine_design
from ane_fpga.bundle.program import built_in_program, pattern_inputs
from ane_golden.generator import random_case
from ane_hdl import PRESETS, Engine
from ane_hdl.verilog.ports import ports_of

TINY = PRESETS["tiny"]
PROGRAMS = int(os.environ.get("ANESIM_TWIN_PROGRAMS", 0))
"""Random programs to run after the built-in one."""


def side_by_side(ours, log):
    """An `ane_engine` that is ours, and logs both engines' outputs before each rising edge."""
    ports = ports_of(ours)
    outputs = [port for port in ports if not port.is_input]
    theirs = amaranth_verilog.convert(Engine(TINY), name="theirs", emit_src=False)
    # Amaranth leaves a read port's data undefined until the first read, and X would spread.
    theirs = re.sub(r"(?m)^(  reg (\[\d+:0\] )?_\d+_);", r"\1 = 0;", theirs)
    wires = "".join(f"wire [{port.width - 1}:0] their_{port.name};\n" for port in outputs)
    pins = ", ".join(f".{p.name}({'' if p.is_input else 'their_'}{p.name})" for p in ports)
    values = ", ".join(f"{port.name}, their_{port.name}" for port in outputs)
    watcher = f"""{wires}
        theirs twin ({pins});
        integer log_file;
        initial log_file = $fopen("{log}");
        always @(posedge clk) begin
          $fdisplay(log_file, "{"%h " * 2 * len(outputs)}", {values});
          $fflush(log_file);
        end
    """
    text = ours.removesuffix("endmodule\n") + watcher + "endmodule\n" + theirs
    return text, [port.name for port in outputs]


@pytest.mark.long
def test_every_output_agrees_in_every_cycle(tmp_path):
    log, own, design = tmp_path / "outputs.log", tmp_path / "engines.v", engine_design(TINY)
    text, names = side_by_side(design.verilog()["ane_engine"], log)
    own.write_text(text)
    cases = [
        random_case(s, max_steps=2, max_operations=300, max_elements=40) for s in range(PROGRAMS)
    ]
    programs = [(built_in_program(), pattern_inputs(built_in_program()))]
    programs += [(case.program, case.inputs) for case in cases]
    with Session(TINY, simulator="icarus", design=replace(design, own_verilog=(own,))) as session:
        results = [run_in(session, program, inputs) for program, inputs in programs]
    assert all(result.match for result in results)

    cycles = [line.split() for line in log.read_text().splitlines()]
    assert len(cycles) > sum(result.cycles for result in results)
    for cycle, values in enumerate(cycles):
        for name, ours, theirs in zip(names, values[::2], values[1::2], strict=True):
            assert ours == theirs and "x" not in ours.lower(), f"{name} in cycle {cycle}"
    print(f"{len(names)} outputs agree for {len(cycles)} cycles")
