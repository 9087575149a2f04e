"""The Verilog writer, against Amaranth's simulator and against Amaranth's own Verilog backend."""

import operator
import os
import random
import subprocess
from functools import partial

import pytest
from amaranth.back import verilog as amaranth_verilog
from amaranth.hdl import (
    Array,
    Cat,
    ClockDomain,
    Const,
    EnableInserter,
    Instance,
    Module,
    Mux,
    ResetInserter,
    Shape,
    Signal,
    Value,
)
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out
from amaranth.sim import Simulator

from ane_cosim.sim.tools import find_simulator
from ane_golden.tools import tool_environment
from ane_hdl.config import PRESETS
from ane_hdl.control.host_port import HostPort
from ane_hdl.control.queue_arbiter import QueueArbiter
from ane_hdl.core.lane import Lane
from ane_hdl.finish.activation import Activation
from ane_hdl.finish.planar import PlanarUnit
from ane_hdl.finish.readout import Readout
from ane_hdl.finish.reducer import Reducer
from ane_hdl.lib.block import Block
from ane_hdl.memory.read_port import ReadPort
from ane_hdl.memory.write_port import WritePort
from ane_hdl.verilog import emit

BINARY = [getattr(operator, name) for name in ("add", "sub", "mul", "and_", "or_", "xor")]
BINARY += [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
UNARY = [operator.neg, operator.invert, abs, Value.any, Value.all, Value.xor, Value.bool]
UNARY += [Value.as_unsigned, lambda value: value.as_signed() if len(value) else value]
NAMES = ["x", "x", "reg", "clk", "wire", "logic", "2nd", "a b", "é", "x_t", "update"]


class RandomLogic(Block):
    """Random wires, registers, a memory and perhaps another such block; all are outputs."""

    def __init__(self, seed, nested=False):
        self.seed, self.nested = seed, nested
        self.module_name = "random_part" if nested else "random_logic"
        super().__init__({"i": In(96), "o": Out(2048)})

    def build(self, m):
        self.pending = []
        self.random = r = random.Random(self.seed)
        fields = data.StructLayout({f"f{n}": self.shape() for n in range(4)})
        packed = Signal(fields)
        m.d.comb += packed.eq(self.i)
        registers = [self.signal(reset_less=r.random() < 0.3) for _ in range(6)]
        self.known = [*(packed[name] for name, _ in fields), packed.as_value(), *registers]
        self.known += [self.i[-1], self.i[-4:-1], self.i[-9:-4].as_signed()]

        word, depth = Shape(12, r.random() < 0.3), r.choice([1, 2, 8, 8])
        init = [Const(value, word).value for value in (4095, 0, 5)[:depth]]
        m.submodules.store = store = memory.Memory(shape=word, depth=depth, init=init)
        write = store.write_port(granularity=None if word.signed else r.choice([4, 12]))
        late, early = store.read_port(), store.read_port(domain="comb")
        for port in (write.addr, write.data, write.en, late.addr, late.en, early.addr):
            m.d[r.choice(["comb", "comb", "sync"])] += port.eq(self.expression(1))
        # Amaranth's simulator resets a read port's data; its Verilog and ours do not.
        has_read = Signal()
        m.d.sync += has_read.eq(has_read | late.en)
        self.known += [Mux(has_read, late.data, 0), early.data]

        if not self.nested and self.seed % 4 == 0:
            m.submodules.part = part = RandomLogic(self.seed + 10**6, nested=True)
            part.cleared_by(self.i[:3].all())
            m.d.comb += part.i.eq(self.i ^ Cat(registers))
            self.known += [self.span(part.o[:900])[:33] for _ in range(6)]

        for _ in range(20):
            wire = self.signal()
            m.d.comb += wire.eq(self.expression(3))
            self.known.append(wire)
        for _ in range(4):
            wires = [self.signal(), self.signal()]
            self.statements(m, "comb", wires, 2)
            self.known += wires
        clocked = Module()
        inserter = r.choice([None, None, EnableInserter, ResetInserter])
        m.submodules.clocked = inserter(self.i[5] ^ self.i[6])(clocked) if inserter else clocked
        for _ in range(4):
            self.statements(clocked, "sync", registers, 2)
        m.d.comb += [*self.pending, self.o.eq(Cat(self.known))]

    def shape(self):
        width = self.random.choice([0, 1, 1, 2, 3, 5, 8, 13, 33])
        return Shape(width, width > 0 and self.random.random() < 0.5)

    def signal(self, **options):
        shape = self.shape()
        init = Const(self.random.getrandbits(40), shape).value
        return Signal(shape, name=self.random.choice(NAMES), init=init, **options)

    def span(self, value):
        low = self.random.randint(0, len(value))
        return value[low : self.random.randint(low, len(value))]

    def selectable(self, value):
        """Past the end of anything but a signal, Amaranth's simulator differs from its Verilog."""
        signal = Signal(value.shape())
        self.pending.append(signal.eq(value))
        return signal

    def pattern(self, value):
        return "".join(self.random.choice("01-") for _ in range(len(value)))

    def expression(self, depth):
        r = self.random
        if depth == 0 or r.random() < 0.1:
            constant = Const(r.choice([0, 1, -1, r.getrandbits(40)]), self.shape())
            return constant if r.random() < 0.2 else r.choice(self.known)
        a, b, c = (self.expression(depth - 1) for _ in range(3))
        amount, count = b.as_unsigned()[: r.randint(0, 4)], r.randint(0, 5)
        forms = [
            *[lambda: r.choice(BINARY)(a, b)] * 8,
            *[lambda: r.choice(UNARY)(a)] * 4,
            lambda: a << amount,
            lambda: a >> amount,
            lambda: r.choice([a.shift_left, a.shift_right, a.rotate_left])(count),
            lambda: self.span(a),
            lambda: Cat(a, b),
            lambda: a.replicate(count % 3),
            lambda: Mux(a, b, c),
            lambda: self.selectable(a).bit_select(amount, count),
            lambda: self.selectable(a).bit_select(Cat(amount, Const(0, 20), self.i[9]), count),
            lambda: self.selectable(a).word_select(amount, count + 1),
            lambda: Value.cast(Array([a, c, ~a, 1, c + 1][: count + 1])[amount]),
            lambda: amount.matches(self.pattern(amount), self.pattern(amount)),
        ]
        return r.choice(forms)()

    def statements(self, m, domain, targets, depth):
        r = self.random
        inner = partial(self.statements, m, domain, targets, depth - 1)
        for _ in range(r.randint(1, 2)):
            kind = r.choice(["assign", "if", "repeated", "switch"]) if depth else "assign"
            if kind == "assign":
                first, second = r.sample(targets, 2)
                target = r.choice([first, self.span(first), Cat(self.span(first), second)])
                m.d[domain] += target.eq(self.expression(2))
            elif kind == "repeated":  # the writer joins `if`s that have one condition
                with m.If(self.i[-1]):
                    inner()
            elif kind == "if":
                with m.If(self.expression(1)):
                    inner()
                with m.Elif(self.expression(1)):
                    if r.random() < 0.8:
                        inner()
                with m.Else():
                    if r.random() < 0.5:
                        inner()
            else:
                test = self.expression(1)[:3]
                with m.Switch(test):
                    for _ in range(r.randint(1, 3)):
                        with m.Case(*(self.pattern(test) for _ in range(r.randint(0, 2)))):
                            inner()
                    with m.Default():
                        inner()


class Packed(Block):
    """Blocks side by side, with all their inputs in one port and all their outputs in another."""

    module_name = "packed_ports"

    def __init__(self, *blocks):
        self.blocks, self.sides = blocks, {In: [], Out: []}
        for block in blocks:
            for _, member, port in block.signature.flatten(block):
                if isinstance(Value.cast(port), Signal):
                    self.sides[member.flow].append(port)
        super().__init__({"i": In(len(Cat(self.sides[In]))), "o": Out(len(Cat(self.sides[Out])))})

    def build(self, m):
        m.submodules += self.blocks
        m.d.comb += [Cat(self.sides[In]).eq(self.i), self.o.eq(Cat(self.sides[Out]))]


def stimulus(width, cycles):
    """Reset and the input in each cycle. Bits are mostly 0, mostly 1, or even."""
    r = random.Random(width)
    for _ in range(cycles):
        a, b = r.getrandbits(width), r.getrandbits(width)
        yield r.random() < 0.01, r.choice([a, a, a & b, a | b])


def on_icarus(text, top, block, vectors, folder):
    """The output just before each rising edge."""
    steps = "\n".join(
        f'rst = {reset:d}; i = {len(block.i)}\'h{value:x}; #1 $display("%h", o); '
        "clk = 1; #1 clk = 0;"
        for reset, value in vectors
    )
    (folder / "bench.v").write_text(
        f"""{text}
        module bench;
          reg clk = 0, rst;
          reg [{len(block.i) - 1}:0] i;
          wire [{len(block.o) - 1}:0] o;
          {top} unit (.clk(clk), .rst(rst), .i(i), .o(o));
          initial begin #1 {steps} end
        endmodule"""
    )
    run = partial(subprocess.run, cwd=folder, env=tool_environment(), timeout=300, check=True)
    run([find_simulator("icarus").path, "-g2005", "-o", "bench.vvp", "bench.v"])
    return run(["vvp", "-n", "bench.vvp"], capture_output=True, text=True).stdout.split()


def by_our_writer(block, vectors, folder):
    modules = emit(block)
    return on_icarus("\n".join(modules.values()), next(iter(modules)), block, vectors, folder)


def on_amaranth(block, vectors):
    top, outputs = Module(), []
    top.domains.sync = domain = ClockDomain()
    top.submodules.block = block

    async def bench(context):
        for reset, value in vectors:
            context.set(domain.rst, reset)
            context.set(block.i, value)
            outputs.append(f"{context.get(block.o):0{-(-len(block.o) // 4)}x}")
            await context.tick()

    simulator = Simulator(top)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return outputs


def first_difference(ours, theirs):
    assert len(ours) == len(theirs) and len(set(theirs)) > len(theirs) // 8
    for cycle, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        for digit, (mine, other) in enumerate(zip(a[::-1], b[::-1], strict=True)):
            # Amaranth's Verilog leaves a read port's data undefined until the first read.
            if mine != other and other not in "xX":
                return f"cycle {cycle}, bits from {4 * digit}: {mine}, not {other}"
    return None


@pytest.mark.parametrize("seed", range(int(os.environ.get("ANESIM_VERILOG_SEEDS", 40))))
def test_random_logic_behaves_as_on_amaranths_simulator(seed, tmp_path):
    vectors = list(stimulus(96, 60))
    ours = by_our_writer(RandomLogic(seed), vectors, tmp_path)
    assert not first_difference(ours, on_amaranth(RandomLogic(seed), vectors))


class Sketch(Block):
    module_name = "sketch"

    def __init__(self, body, i=8):
        self.body = body
        super().__init__({"i": In(i), "o": Out(64)})

    def build(self, m):
        self.body(m, self)


def test_an_instance_gets_its_parameters_and_drives_a_concatenation(tmp_path):
    def body(m, block):
        low, high = Signal(40), Signal(24)
        settings = {"p_TEXT": '"\\', "p_BIG": 2**39 + 1, "p_LESS": Const(-2, 3)}
        m.submodules.own = Instance("own", o_y=Cat(low, high), **settings)
        m.d.comb += block.o.eq(Cat(low, high))

    own = """module own #(parameter TEXT = 0, BIG = 0, LESS = 0) (output [63:0] y);
        wire [7:0] less = LESS;
        assign y = {less, TEXT[15:0], BIG[39:0]};
    endmodule"""
    block = Sketch(body)
    text = emit(block)["ane_sketch"] + own
    assert on_icarus(text, "ane_sketch", block, [(0, 0)], tmp_path) == ["fe225c8000000001"]


def test_fields_out_of_order_stay_packed():
    fields = {"high": data.Field(4, 4), "low": data.Field(4, 0)}
    text = emit(Sketch(lambda m, block: None, data.FlexibleLayout(8, fields)))["ane_sketch"]
    assert "input wire [7:0] i," in text


BLOCKS = {
    "arithmetic": [Lane, Readout, Activation],
    "planar": [PlanarUnit, partial(Reducer, width=2)],
    "control": [
        HostPort,
        QueueArbiter,
        *(partial(p, PRESETS["tiny"]) for p in (ReadPort, WritePort)),
    ],
}


@pytest.mark.parametrize("name", BLOCKS)
def test_real_blocks_behave_as_from_amaranths_backend(name, tmp_path):
    first, second = (Packed(*(make() for make in BLOCKS[name])) for _ in range(2))
    vectors = list(stimulus(len(first.i), 400))
    ours = by_our_writer(first, vectors, tmp_path)
    theirs = on_icarus(amaranth_verilog.convert(second), "top", second, vectors, tmp_path)
    assert not first_difference(ours, theirs)
