# amaranth: UnusedElaboratable=no
"""Designs that the writer cannot translate, or that are wrong, are refused by name."""

import pytest
from amaranth.hdl import (
    Array,
    Assert,
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    DomainRenamer,
    DriverConflict,
    EnableInserter,
    Instance,
    IOBufferInstance,
    IOPort,
    Module,
    Print,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.hdl._ir import DuplicateElaboratable
from amaranth.hdl._nir import CombinationalCycle
from amaranth.lib import data, memory
from amaranth.lib.wiring import In, Out

from ane_hdl.lib.block import Block
from ane_hdl.lib.streams import Fifo
from ane_hdl.verilog import checks, emit


class Sketch(Block):
    def __init__(self, body, name="sketch", **ports):
        self.body, self.module_name = body, name
        super().__init__({"i": In(4), "o": Out(4), **ports})

    def build(self, m):
        self.body(m, self)


def register(m, b):
    m.d.sync += b.o.eq(b.i)


def through(m, b):
    m.d.comb += b.o.eq(~b.i)


def inside(m, b, body, name="inner", wrap=lambda block: block):
    block = Sketch(body, name)
    m.submodules += wrap(block)
    m.d.comb += block.i.eq(b.i)
    return block


def plain(m, domain, statement):
    m.submodules += (part := Module())
    part.d[domain] += statement


def store(m, **options):
    m.submodules.store = array = memory.Memory(**{"shape": 4, "depth": 4, "init": []} | options)
    return array


def two_fifos(m, b, depths=(4, 64)):
    for depth in depths:
        m.submodules += (fifo := Fifo("same", 4, depth))
        m.d.comb += Cat(fifo.i.valid, fifo.i.payload, fifo.o.ready).eq(b.i)


def reads_reset(m, b):
    m.d.comb += b.o.eq(ResetSignal())


def loop_through_blocks(m, b):
    m.submodules.outer = outer = Sketch(
        lambda m, b: plain(m, "comb", b.o.eq(inside(m, b, through).o)), "outer"
    )
    m.d.comb += outer.i.eq(outer.o)


def shares_a_signal(m, b):
    m.d.comb += (hidden := Signal(4, name="hidden")).eq(b.i)
    inside(m, b, lambda m, inner: plain(m, "comb", inner.o.eq(hidden)))


def reads_a_siblings_port(m, b):
    first = inside(m, b, register, "first")
    inside(m, b, lambda m, second: plain(m, "comb", second.o.eq(first.o)))


def reaches_into_the_second_copy(m, b):
    def keep(m, block):
        m.d.sync += block.state.eq(block.i)

    for _ in range(2):
        block = inside(m, b, keep)
        block.state = Signal(4, name="state")
    m.d.comb += b.o.eq(block.state)


def one_block_twice(m, b):
    m.submodules.again = inside(m, b, register)


def transparent(m, b):
    array = store(m)
    array.read_port(transparent_for=[array.write_port()])


def cleared(b):
    return lambda block: block.cleared_by(b.i[0])


def part_of(m, part):
    m.submodules.part = part


def domain(m, **options):
    m.domains.sync = ClockDomain("sync", **options)


UNTRANSLATED = {
    "enable": (lambda m, b: inside(m, b, register, wrap=EnableInserter(b.i[0])), "EnableInserter"),
    "reset": (lambda m, b: inside(m, b, register, wrap=ResetInserter(b.i[0])), "cleared_by"),
    "renamed": (lambda m, b: inside(m, b, register, wrap=DomainRenamer("fast")), "domain fast"),
    "other domain": (lambda m, b: plain(m, "fast", b.o.eq(1)), "domain fast"),
    "other clock": (lambda m, b: plain(m, "comb", b.o.eq(ClockSignal("fast"))), "clk fast"),
    "falling edge": (lambda m, b: domain(m, clk_edge="neg"), "defines the clock domain sync"),
    "async reset": (lambda m, b: domain(m, async_reset=True), "defines the clock domain sync"),
    "drives reset": (lambda m, b: plain(m, "comb", ResetSignal().eq(1)), "cannot assign"),
    "write domain": (lambda m, b: store(m).write_port(domain="fast"), "store uses .* fast"),
    "read domain": (lambda m, b: store(m).read_port(domain="fast"), "store uses .* fast"),
    "transparent": (transparent, "store has a transparent"),
    "empty memory": (lambda m, b: store(m, depth=0), "store holds no bits"),
    "print": (lambda m, b: plain(m, "sync", Print(b.i)), "print"),
    "assert": (lambda m, b: plain(m, "comb", Assert(b.i)), "assert"),
    "division": (lambda m, b: plain(m, "comb", b.o.eq(b.i // 3)), "operator //"),
    "part target": (lambda m, b: plain(m, "sync", b.o.bit_select(b.i, 1).eq(1)), "cannot assign"),
    "array target": (lambda m, b: plain(m, "sync", Array([b.o])[b.i].eq(1)), "cannot assign"),
    "attribute": (lambda m, b: plain(m, "sync", Signal(attrs={"keep": 1}).eq(1)), "attributes"),
    "buffer": (lambda m, b: part_of(m, IOBufferInstance(IOPort(4, name="p"), i=b.o)), "IOBuffer"),
    "pad": (lambda m, b: part_of(m, Instance("pad", io_p=IOPort(1, name="p"))), r"part\.p"),
    "instance attribute": (lambda m, b: part_of(m, Instance("x", a_keep=1)), "attributes"),
    "instance name": (lambda m, b: part_of(m, Instance("$dff")), "cannot be a name"),
    "parameter": (lambda m, b: part_of(m, Instance("x", p_SIZES=[1])), "parameter"),
    "half driven": (lambda m, b: part_of(m, Instance("x", o_y=b.o[:2])), "only part of o"),
    "module name": (lambda m, b: inside(m, b, register, "a-b"), "cannot be a name"),
    "no port": (shares_a_signal, "hidden is also used in sketch"),
    "sibling": (reads_a_siblings_port, "o is also used in sketch"),
    "second copy": (reaches_into_the_second_copy, "state is also used in sketch"),
    "cleared reader": (lambda m, b: inside(m, b, reads_reset, wrap=cleared(b)), "ResetSignal"),
    "cleared reader within": (
        lambda m, b: inside(m, b, lambda m, b: inside(m, b, reads_reset), "outer", cleared(b)),
        "outer reads ResetSignal",
    ),
}


@pytest.mark.parametrize("name", UNTRANSLATED)
def test_what_has_no_translation_is_refused(name):
    body, message = UNTRANSLATED[name]
    with pytest.raises(NotImplementedError, match=message):
        emit(Sketch(body))


WRONG = {
    "two modules": (lambda m, b: [plain(m, "comb", b.o.eq(n)) for n in (1, 2)], DriverConflict),
    "two registers": (lambda m, b: [plain(m, "sync", b.o.eq(n)) for n in (1, 2)], DriverConflict),
    "two domains": (
        lambda m, b: [plain(m, d, b.o.eq(1)) for d in ("comb", "sync")],
        DriverConflict,
    ),
    "own input": (lambda m, b: plain(m, "comb", b.i.eq(1)), DriverConflict),
    "child's output": (
        lambda m, b: plain(m, "comb", inside(m, b, register).o.eq(1)),
        DriverConflict,
    ),
    "read data": (lambda m, b: plain(m, "sync", store(m).read_port().data.eq(1)), DriverConflict),
    "split bits": (lambda m, b: [plain(m, "comb", b.o[n].eq(1)) for n in (0, 1)], DriverConflict),
    "loop": (lambda m, b: plain(m, "comb", b.o.eq(b.o + b.i)), CombinationalCycle),
    "bit to bit": (lambda m, b: plain(m, "comb", b.o.eq(Cat(b.i[0], b.o[:3]))), CombinationalCycle),
    "loop through blocks": (loop_through_blocks, CombinationalCycle),
}


@pytest.mark.parametrize("most_bits", [0, checks.MOST_BITS_FOR_AMARANTH])
@pytest.mark.parametrize("name", WRONG)
def test_two_drivers_and_loops_are_refused_at_any_size(name, most_bits, monkeypatch):
    monkeypatch.setattr(checks, "MOST_BITS_FOR_AMARANTH", most_bits)
    body, error = WRONG[name]
    with pytest.raises(error, match=r"^sketch: "):
        emit(Sketch(body))


def test_amaranths_own_checks_give_the_source_line():
    with pytest.raises(CombinationalCycle, match=r"test_refusals\.py:\d+: "):
        emit(Sketch(WRONG["loop"][0]))


def test_a_register_breaks_a_loop_through_a_block():
    def body(m, b):
        m.submodules.inner = inner = Sketch(register, "inner")
        m.d.comb += inner.i.eq(inner.o + 1)

    assert list(emit(Sketch(body))) == ["ane_sketch", "ane_inner"]


@pytest.mark.parametrize(
    "body",
    [
        two_fifos,
        lambda m, b: [inside(m, b, body) for body in (register, register, through)],
        lambda m, b: inside(m, b, register, "sketch"),
        lambda m, b: [
            inside(m, b, lambda m, b, d=d: two_fifos(m, b, [d]), f"n{d}") for d in (4, 8)
        ],
    ],
    ids=["depths", "logic", "as the top", "cousins"],
)
def test_different_blocks_cannot_share_a_name(body):
    with pytest.raises(TypeError, match="two different blocks are both named"):
        emit(Sketch(body))


def test_equal_blocks_are_built_once():
    built = []

    def counted(m, b):
        built.append(b)

    assert len(emit(Sketch(lambda m, b: [inside(m, b, counted) for _ in range(3)]))) == 2
    assert len(built) == 1


def test_blocks_made_differently_may_share_a_name_if_they_come_out_equal():
    bodies = register, lambda m, b: register(m, b)
    assert len(emit(Sketch(lambda m, b: [inside(m, b, body) for body in bodies]))) == 2


def test_one_block_cannot_be_used_twice():
    with pytest.raises(DuplicateElaboratable, match="inner"):
        emit(Sketch(one_block_twice))


@pytest.mark.parametrize(
    "ports",
    [
        {"clk": In(1)},
        {"rst": Out(1)},
        {"o_": Out(1)},
        {"a": In(data.StructLayout({"b": 1})), "a__b": In(1)},
    ],
)
def test_two_pins_cannot_share_a_name(ports):
    with pytest.raises(NotImplementedError, match=r"sketch: the port \w+ would be a second pin"):
        emit(Sketch(register, **ports))


@pytest.mark.parametrize("alias", [lambda b: b.i, lambda b: ~b.i, lambda b: Const(1, 4)])
def test_a_port_must_be_its_own_signal(alias):
    block = Sketch(lambda m, b: None)
    block.o = alias(block)
    with pytest.raises(NotImplementedError, match="the port o is not a signal of its own"):
        emit(block)


def test_nothing_can_be_wrapped_round_the_top():
    with pytest.raises(TypeError, match="only a Block"):
        emit(EnableInserter(Signal())(Sketch(register)))
    with pytest.raises(NotImplementedError, match="nothing can clear it"):
        emit(Sketch(register).cleared_by(Signal()))
