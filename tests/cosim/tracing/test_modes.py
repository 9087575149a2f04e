"""A correct trace of every kind of task checks clean, and `follow` explains it whole."""

import numpy as np
import pytest

from ane_cosim import Session, Tracing, run_in
from ane_golden import Builder, Format, Tensor, tables
from ane_golden.regmap.modes import FinalFunction, Generation, Padding, PlanarOp, Reduction
from ane_waveforms import Trace, check, follow, summarise

SHAPE = (1, 3, 3, 5)


class Modes:
    """Builds one program, and names the task of each mode."""

    def __init__(self, generation):
        self.builder, self.rng = Builder(generation=generation), np.random.default_rng(1)
        self.x, self.tasks = self.builder.input("x", SHAPE), {}

    def values(self, *shape, **storage):
        whole = storage.get("format", Format.FP16) != Format.FP16
        values = self.rng.integers(-99, 99, shape) if whole else self.rng.normal(size=shape)
        return self.builder.constant(values, **storage)

    def add(self, name, method, *arguments, **options):
        getattr(self.builder, method)(*arguments, **options)
        self.tasks[name] = len(self.builder.tasks) - 1

    def shared(self):
        b, x, add, normal = self.builder, self.x, self.add, self.rng.normal
        link = Tensor(None, 0, SHAPE, (0, 0, 0), chained=True)
        turned, taps = b.l2(SHAPE, transposed=True), normal(size=(3, 3, 4, 4))
        taps[1:, :, 3], taps[..., 1:, 3] = 0, 0
        for name, sparse in (("sparse taps", True), ("dense taps", False)):
            result = b.scratch((1, 3, 2, 3))
            add(name, "convolve", x, result, taps, window=3, stride=2, padding=1, sparse=sparse)
        spread, edge = b.scratch((1, 3, 6, 10)), {"padding": 1, "padding_mode": Padding.EDGE}
        kernels = normal(size=(3, 2, 2, 1, 3, 3))
        add("spread", "convolve", x, spread, kernels, unicast=True, upsample=2, **edge)
        add("maximum", "maximum", x, turned, 2, padding=1, acc_bias=0.5, activation="log2")
        add("pool", "pool", turned, b.scratch((1, 3, 2, 3)), 3, stride=2, padding=1, bias=1)
        woven = self.values(*SHAPE, interleave=4)
        add("interleave", "copy", woven, b.scratch(SHAPE, interleave=2), activation="exp2")
        add("kept", "copy", x, b.scratch(SHAPE), keep=b.l2(SHAPE), activation=tables.floor())
        b.convolve(x, link, normal(size=(3, 3, 1, 1)), bias=normal(size=3), activation="gelu")
        add("cores, then planar", "elementwise", self.values(1, 3, 1, 5), link, b.l2(SHAPE))
        b.copy(x, link, activation="tanh")
        add("a joined gain", "offset_gain", link, self.values(1, 3, 2, 1), b.scratch(SHAPE))
        b.copy(x, link)
        add("joined from L2", "elementwise", link, turned, b.scratch(SHAPE), relu_a=True)
        b.elementwise(x, turned, link, op=PlanarOp.MULTIPLY, absolute=True)
        add("planar, then table", "copy", link, b.scratch(SHAPE), activation="sqrt")
        add("gain", "offset_gain", x, self.values(1, 3, 2, 1), b.scratch(SHAPE), scale=3, relu=True)
        final = {"op": PlanarOp.SQUARED_SUM, "final_function": FinalFunction.RSQRT, "epsilon": 0.5}
        add("norm", "reduce", x, self.values(1, 3, 1, 1), b.scratch((1, 3, 1, 1)), **final)
        largest = b.output("y", (1, 3, 1, 1))
        add("largest", "reduce", x, None, largest, reduction=Reduction.MAXIMUM)

    def m1(self):
        b, octets = self.builder, self.values(*SHAPE, format=Format.INT8, zero_point=3)
        copies = {"keep": b.l2(SHAPE), "keep_b": b.l2(SHAPE, format=Format.INT8, zero_point=3)}
        self.add("pre-scale", "elementwise", self.x, octets, b.l2(SHAPE), pre_scale=-3, **copies)

    def m4(self):
        b, singles = self.builder, self.values(*SHAPE, fp32=True)
        self.add("product", "product", self.values(1, 6, 3, 5), b.scratch(SHAPE), scale=0.3)
        self.add("fp32", "copy", singles, b.scratch(SHAPE, fp32=True))
        flags = b.scratch(SHAPE, format=Format.UINT8)
        self.add("not zero", "elementwise", self.x, None, flags, not_zero=True, scale=1e-3)
        weights = self.rng.normal(size=(3, 3, 1, 1))
        options = {"strided": True, "activation": "sigmoid", "active_ne": 1, "ocg_size": 0}
        self.add("strided", "convolve", self.x, b.scratch(SHAPE), weights, **options)


@pytest.fixture(scope="module", params=["m1", "m4"])
def modes(request, two_cores, tmp_path_factory):
    """The trace, each mode's task, and what the hardware counted."""
    modes = Modes(Generation[request.param.upper()])
    modes.shared()
    getattr(modes, request.param)()
    program = modes.builder.program()
    waves = Tracing(tmp_path_factory.mktemp("modes") / "modes.vcd", "all")
    config, design = two_cores
    with Session(config, simulator="verilator", design=design, waves=waves) as session:
        result = run_in(session, program, [modes.rng.normal(size=SHAPE)], seconds=300)
    return Trace(waves), modes.tasks, program, result.counters


def test_every_mode_checks_clean(modes):
    trace, _, program, counters = modes
    verdict = check(trace)
    assert verdict.match, verdict.difference
    tasks = program.tasks()
    assert verdict.compared["results"] == sum(t.result.size for t in tasks if not t.chains_result)
    counted = [task.dma_bytes["source"] for task in summarise(trace).tasks]
    assert counted == [each.source_bytes for each in counters]


STEPS = {
    "maximum": ["padding", "their maximum", "plus AccBias 0.5", "the table's value"],
    "pool": ["source 1 [0, 0, 1, 1]", "their maximum", "plus the bias 1"],
    "cores, then planar": ["the table's value", "source 1 [0, 0, 0, 0]", "a + b"],
    "a joined gain": ["source 2 [0, 0, 0, 0]", "source 2 [0, 0, 1, 0]", "times the gain"],
    "planar, then table": ["a * b", "abs", "the table's value"],
    "gain": ["gain", "a + b", "times the gain", "times the scale 3", "ReLU"],
    "norm": ["term [2, 4]", "the sum of 15 terms", "its reciprocal root"],
    "largest": ["the largest of 15 terms"],
    "pre-scale": ["a times PreScale -3"],
    "product": ["source 1 [0, 0, 0, 0]", "source 1 [0, 1, 0, 0]", "a * b"],
    "not zero": ["not zero"],
}


def test_every_mode_is_followed(modes):
    trace, tasks, _, _ = modes
    for name, task in tasks.items():
        told = follow(trace, task, [0])
        assert not told.differs and told.scope is None, name
        steps = iter(step.what for step in told.steps)
        assert all(any(s.endswith(due) for s in steps) for due in STEPS.get(name, [])), name
        operands = [term.operand for term in told.terms if term.operand] or told.steps
        assert any(step.address and step.reading for step in operands), name
    first, second = (follow(trace, tasks["cores, then planar"] - back, [2]) for back in (1, 0))
    assert first == second and len(first.terms) == 4
