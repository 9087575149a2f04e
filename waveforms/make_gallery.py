"""Draws the gallery from simulations of the `tiny` engine: make_gallery.py [FOLDER [SIMULATOR]]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

import ane_cosim
from ane_golden import Builder, Program, convolution, tables, write_atomically
from ane_golden.regmap.modes import TableShape
from ane_hdl.config import PRESETS
from ane_waveforms import Trace, Window, check, follow, table_plot, timing_diagram, traced_table

FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "gallery"
SIMULATOR = sys.argv[2] if sys.argv[2:] else None
LANE = ["clk", "core0.mac", "core0.first", "core0.last", "core0.weight"]
LANE += [f"core0.lane0.{name}" for name in ("activation", "product", "sum")]


def simulate(program: Program, x: ArrayLike, path: Path) -> Trace:
    waves = ane_cosim.Tracing(path, "core0.lane0")
    ane_cosim.run(program, [np.asarray(x)], PRESETS["tiny"], simulator=SIMULATOR, waves=waves)
    trace = Trace(path)
    if difference := check(trace).difference:
        sys.exit(str(difference))
    return trace


def one_sum(x: list[float], w: list[float], path: Path) -> tuple[Trace, Window]:
    """A trace of x . w, and the cycles from its first operands to its last sum."""
    shape = (1, 1, 1, len(x))
    trace = simulate(convolution(shape, np.reshape(w, shape)), np.reshape(x, shape), path)
    terms = follow(trace, 0, [0]).terms
    first, last = terms[0].readings["weight"].cycle, terms[-1].readings["sum"].cycle
    return trace, Window(first - 1, last + 1)


def dot_product(path: Path) -> str:
    trace, window = one_sum([1.5, -2, 0.25, 3, 0.1], [2, 0.5, -3, 1.25, 0.3], path)
    return timing_diagram(trace, LANE, window, title="A dot product in one lane, in Q16.16")


def saturation(path: Path) -> str:
    trace, window = one_sum([128, 128, 127, 1, 100, 200], [128, 64, 64, 64, -100, -100], path)
    title = "At 2^15 the sum saturates, and later negative terms do not bring it back"
    return timing_diagram(trace, [*LANE, "core0.lane0.saturated"], window, title=title)


def impulse_triangle(path: Path) -> str:
    x = np.arange(48, 81).reshape(1, 1, 1, -1) / 64
    impulse = tables.pack_table(np.arange(33) == 8, shape=TableShape.POSITIVE, k=3)
    builder = Builder()
    builder.copy(builder.input("x", x.shape), builder.output("y", x.shape), activation=impulse)
    table, measured = traced_table(simulate(builder.program(), x, path), 0)
    return table_plot(
        table,
        lambda x: np.maximum(0, 1 - 8 * abs(x - 1)),
        span=(0.75, 1.25),
        measured=measured,
        title="One sample of 1 among zeros gives a triangle: the table interpolates",
    )


def descriptor_fetch(path: Path) -> str:
    program = convolution((1, 2, 5, 7), np.ones((3, 2, 3, 3)))
    trace = simulate(program, np.ones((1, 2, 5, 7)), path)
    widths = trace.cycles(["descriptor.in_width"])
    written = next(cycle for cycle, state, _ in widths if state["descriptor.in_width"])
    signals = ["clk", "task.phase", "m_axi_rvalid", "m_axi_rdata", "fetch.register"]
    signals += ["fetch.address", "fetch.word"]
    signals += [f"descriptor.{name}" for name in ("in_width", "in_height", "in_channels")]
    signals += ["descriptor.out_channels"]
    title = "A descriptor fetch: each word of a packet lands in its register"
    return timing_diagram(trace, signals, Window(written - 4, written + 6), title=title)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for draw in (dot_product, saturation, impulse_triangle, descriptor_fetch):
            picture = FOLDER / f"{draw.__name__.replace('_', '-')}.svg"
            write_atomically(picture, draw(Path(scratch, "trace.vcd")))
            print(f"Wrote {picture}")


if __name__ == "__main__":
    main()
