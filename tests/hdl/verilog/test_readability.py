"""What a reader of the Verilog sees: named states and modes, and comments that stand alone."""

import enum
import re
import sys

from amaranth.hdl import Mux, Signal
from amaranth.lib import data
from amaranth.lib import enum as amaranth_enum
from amaranth.lib.wiring import In, Out

from ane_hdl import PRESETS, Engine
from ane_hdl.core.lane import Lane
from ane_hdl.lib.block import Block
from ane_hdl.verilog import emit
from ane_hdl.verilog.ports import description_of

STAGES = 3


class RoundMode(enum.IntEnum):
    DOWN = 0
    UP = 1
    NEAREST = 2


class Colour(amaranth_enum.Enum, shape=2):
    RED = 0
    GREEN = 1
    BLUE = 2


class Modal(Block):
    module_name = "modal"

    def __init__(self):
        job = data.StructLayout({"size": 2, "mode": RoundMode})
        super().__init__({"job": In(job), "o": Out(3)})

    def build(self, m):
        delayed = Signal(2)
        pen = Signal(data.StructLayout({"colour": Colour, "on": 1}))
        m.d.sync += delayed.eq(self.job.mode)
        m.d.comb += self.o[0].eq((delayed == RoundMode.NEAREST) & (self.job.size == 2))
        m.d.comb += self.o[1].eq(pen.colour != Colour.RED)
        with m.FSM(name="motor") as motor:
            with m.State("idle"):
                m.next = "spin up"
            with m.State("spin up"):
                m.d.sync += pen.as_value()[:2].eq(Mux(self.o[0], Colour.BLUE, Colour.GREEN))
                m.next = "running"
            with m.State("running"):
                m.next = "idle"
        m.d.comb += self.o[2].eq(motor.ongoing("running"))


def test_states_and_modes_are_named():
    text = " ".join(emit(Modal())["ane_modal"].split())
    for expected in (
        "localparam [1:0] MOTOR_SPIN_UP = 2'd1;",
        "reg [1:0] motor_state = MOTOR_IDLE;",
        "wire motor_state_is_running = motor_state == MOTOR_RUNNING;",
        "motor_state <= MOTOR_SPIN_UP;",
        "localparam [1:0] ROUND_MODE_NEAREST = 2'd2;",
        "delayed == ROUND_MODE_NEAREST",
        "pen__colour != COLOUR_RED",
        "? COLOUR_BLUE : COLOUR_GREEN;",
        "job__size == 2'd2",
    ):
        assert expected in text
    assert "ROUND_MODE_UP" not in text, "linters object to an unused parameter"


class Described(Block):
    """Holds `depth` words of FP16 for STAGES cycles, in a `Modal`.

    size: of `depth`
    i, i2: the words
    tag, tag2: go with them,
        if there are two
    """

    module_name = "described"

    def __init__(self, twice):
        self.depth = 12
        more = {"i2": In(1), "tag": In(1), "tag2": In(1)} if twice else {"tag": In(0)}
        super().__init__({"size": In(4), "i": In(1), **more})

    def build(self, m):
        m.submodules.modal = modal = Modal()
        m.d.comb += modal.job.eq(self.size)


def test_a_comment_gives_numbers_and_only_the_ports_that_exist():
    one, two = (description_of(emit(Described(twice), "x_")["x_described"]) for twice in (0, 1))
    start = "Holds 12 words of FP16 for 3 cycles, in a `x_modal`.\n\nsize: of 12\n"
    assert one == start + "i: the words"
    assert two == start + "i, i2: the words\ntag, tag2: go with them,\n    if there are two"


def python_constants():
    """The upper-case names in the hardware's Python, less those of enum members."""
    return {
        name
        for module_name, module in list(sys.modules.items())
        if module_name.startswith(("ane_hdl", "ane_golden.regmap"))
        for name, value in vars(module).items()
        if name.isupper() and isinstance(value, int | tuple) and not isinstance(value, enum.Enum)
    }


def test_the_hardwares_comments_name_only_what_is_in_the_verilog():
    units = emit(Engine(PRESETS["tiny"])), emit(Lane(slots=1, integer=False))
    constants, wrong = python_constants(), set()
    assert "PRODUCT_LATENCY" in constants
    for module, text in (item for unit in units for item in unit.items()):
        comment, code = description_of(text), text[text.index("module ane_") :]
        present = {
            part.strip("_") for word in re.findall(r"\w+", code) for part in word.split("__")
        }
        names = set(re.findall(r"\w+", comment)) & constants
        names |= set(re.findall(r"`([\w.]+)`", comment)) - present
        wrong |= {f"{module}: {name}" for name in names}
    assert not sorted(wrong)
