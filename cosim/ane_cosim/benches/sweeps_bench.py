"""Sizes and addresses over their whole ranges, where random programs keep to the usual ones."""

from dataclasses import replace
from itertools import count, product
from typing import Any

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.host import DramTiming
from ane_golden import Builder, Fault, Format, Generation, Padding, Tensor
from ane_golden.fp16 import Array
from ane_golden.generator.data import pick
from ane_golden.regmap.modes import INTERLEAVES, L2_ALIGNMENT, LOGICAL_CORES, MAX_STRIDE
from ane_golden.tensor import DTYPES, align

_ROLES = ("source1", "source2", "result", "keep", "keep_b")


def _along(axis: int, value: int, other: int) -> tuple[int, int]:
    return (other, value) if axis else (value, other)


def _pair(sizes: Array) -> tuple[int, int]:
    return int(sizes[0]), int(sizes[1])


def _either_generation(engine: EngineBench, rng: np.random.Generator) -> Builder:
    generations = list(Generation)[: 1 + engine.session.config.features.m4_decoder]
    return engine.builder(pick(rng, generations))


@pytest.mark.parametrize("stride", range(1, MAX_STRIDE + 1))
def test_every_kernel_size(stride: int, engine: EngineBench, rng: np.random.Generator) -> None:
    """Along each axis, with random padding, and real weights in the taps that a stride adds."""
    engine.needs_verilator()
    builder, most = engine.builder(), engine.session.config.features.max_kernel
    # A transposed source is loaded element by element, so a window has nothing to spare.
    turned = builder.features.transposes
    x = builder.input("x", (1, *[most + 2 * MAX_STRIDE] * 2), transposed=turned)
    for size in range(1, most + 1):
        for axis in (0, 1):
            builder.convolve(
                x,
                builder.scratch((2, 2, 2)),
                rng.normal(size=(2, 1, *_along(axis, align(size, stride), 1))),
                window=_along(axis, size, 1),
                stride=_along(axis, stride, 1),
                padding=_along(axis, int(rng.integers(size + 1)), 0),
            )
    engine.run(builder.program(), random_inputs(builder.program(), rng))


def test_windows_at_their_extremes(
    rare_index: int, engine: EngineBench, rng: np.random.Generator
) -> None:
    """The largest, which fill the buffer; and small ones, with whole tiles outside the input."""
    engine.needs_verilator()
    builder, config = engine.builder(), engine.session.config
    most, lanes = config.features.max_kernel, min(config.lanes, 32)
    for large in [True] * (rare_index % 2) + [False] * 3:
        window, stride = (rng.integers(min(n, 3), size=2) + 1 for n in (most, MAX_STRIDE))
        if large:
            window, stride = most + 1 - window, np.minimum(stride + 1, MAX_STRIDE)
        width = int(rng.integers(1, lanes + 2 if large else 4 * lanes))
        rows = lanes // width + int(rng.integers(1, 3) if large else rng.integers(1, 12))
        plane = rng.integers(1, np.array([rows, width]) * stride + window * large + 1)
        edge = config.features.edge_padding and rng.random() < 0.3
        builder.sum(
            builder.constant(rng.normal(size=(2, *plane))),
            builder.scratch((1, rows, width)),
            _pair(window),
            inputs=2,
            stride=_pair(stride),
            padding=_pair(rng.integers(most + 1, size=2) // (8 if large else 1)),
            padding_mode=Padding.EDGE if edge else Padding.ZEROS,
        )
    engine.run(builder.program(), [])


@pytest.mark.parametrize("kind", ["copy", "maximum", "sum"])
def test_a_pair_that_reads_one_tensor_twice(
    kind: str, engine: EngineBench, rng: np.random.Generator
) -> None:
    """Only after a plain copy may the engine keep the source, and not read it again."""
    builder, shape = engine.builder(), (2, 3, 5)
    x, between = builder.input("x", (4, 7, 11)), builder.chained(shape)
    own = x.slice(1, 0, 2).slice(2, 0, 3).slice(3, 0, 5)
    changes: list[dict[str, Any]] = [{}, {"source_relu": True}]
    for axis in (0, 1):
        changes += [{"stride": _along(axis, 2, 1)}, {"padding": _along(axis, 1, 0)}]
        changes += [{"window": _along(axis, 2, 1)}] * (kind != "copy")
    changes += [{"inputs": 2}, {"inputs": None}] * (kind != "copy")
    for change in changes:
        for source in (x, own, own.slice(2, 0, 2), own.slice(3, 0, 4)):
            if source is x or change.get("inputs") != 2:
                getattr(builder, kind)(source, between, scale=0.7, **change)
                builder.elementwise(between, own, builder.scratch(shape))
    engine.run(builder.program(), random_inputs(builder.program(), rng))


def test_every_layout_beside_a_chain(engine: EngineBench, rng: np.random.Generator) -> None:
    """The second task of a pair reads its other source by a DMA of its own."""
    builder, shape = engine.builder(), (2, 9, 2, 11)
    x, between = builder.input("x", shape), builder.chained(shape)
    for interleave, transposed, gains in product(INTERLEAVES, (False, True), (False, True)):
        for cut in (None, int(rng.integers(2 if gains else 4))):
            own = [*shape[:2], 2, 1] if gains else list(shape)
            own = [1 if axis == cut else size for axis, size in enumerate(own)]
            values = rng.normal(size=own)
            other = builder.constant(values, interleave=interleave, transposed=transposed)
            builder.copy(x, between)
            add = builder.offset_gain if gains else builder.elementwise
            add(between, other, builder.scratch(shape))
    engine.run(builder.program(), random_inputs(builder.program(), rng))


@pytest.mark.parametrize("active_ne", range(LOGICAL_CORES.bit_length()))
def test_every_share_of_channels(
    active_ne: int, engine: EngineBench, rng: np.random.Generator
) -> None:
    """Each chunk size, with a last round that is short, and with one that leaves cores idle."""
    engine.needs_verilator()
    builder, features = _either_generation(engine, rng), engine.session.config.features
    x, cores = builder.input("x", (2, 2, 1, 3)), 1 << active_ne
    for ocg_size in range(features.chunk_channels.bit_length()):
        for last in (cores, cores << ocg_size):
            channels = (cores << ocg_size) + int(rng.integers(last)) + 1
            builder.convolve(
                x,
                builder.scratch((2, channels, 1, 3)),
                rng.normal(size=(2, channels, 2, 1, 1)),
                bias=rng.normal(size=(2, channels)) if rng.random() < 0.5 else None,
                sparse=features.compressed_weights and rng.random() < 0.5,
                strided=builder.generation == Generation.M4 and rng.random() < 0.5,
                active_ne=active_ne,
                ocg_size=ocg_size,
            )
    engine.run(builder.program(), random_inputs(builder.program(), rng))


def _at_the_top(l2_bytes: int, format: Format, rng: np.random.Generator) -> Tensor:
    """With strides of any size, and a last row that fills its 16 bytes or just enters them."""
    item = DTYPES[format].itemsize
    dense = int(rng.integers(1, 4)) * L2_ALIGNMENT // item + int(rng.integers(2))
    groups, planes, rows = rng.integers(1, 4, 3).tolist()
    lengths, strides, step = (groups, planes, rows), [0, 0, 0], align(dense * item, L2_ALIGNMENT)
    for axis in rng.permutation(3):
        gap = int((l2_bytes / 32 / L2_ALIGNMENT) ** rng.random()) * L2_ALIGNMENT
        strides[axis] = step + gap
        step += strides[axis] * (lengths[axis] - 1)
    tensor = Tensor(None, 0, (*lengths, dense), (strides[0], strides[1], strides[2]), format)
    return replace(tensor, offset=l2_bytes - align(tensor.span, L2_ALIGNMENT))


def test_the_end_of_l2(rare_index: int, engine: EngineBench, rng: np.random.Generator) -> None:
    """A tensor in each role ends in the last 16 bytes, and then in the 16 after them."""
    config, role = engine.session.config, _ROLES[rare_index % len(_ROLES)]
    format = Format.INT8 if config.features.int8 and rng.random() < 0.5 else Format.FP16
    drawn = (_at_the_top(config.l2_bytes, format, rng) for _ in count())
    top = next(tensor for tensor in drawn if tensor.offset >= 0)
    top = top.swapped() if config.features.transposes and rng.random() < 0.3 else top
    planar = role in ("source2", "keep_b") or pick(rng, (False, config.features.planar))
    for over, fault in ((0, Fault.NONE), (L2_ALIGNMENT, Fault.L2_RANGE)):
        b, moved = engine.builder(), replace(top, offset=top.offset + over)
        x = b.input("x", top.shape, format=format, transposed=top.transposed)
        tensors = {"source1": x, "source2": x, "result": b.output("y", top.shape), role: moved}
        kept: dict[str, Any] = {role: moved} if role.startswith("keep") else {}
        b.copy(x, top)
        if planar:
            b.elementwise(tensors["source1"], tensors["source2"], tensors["result"], **kept)
        else:
            b.copy(tensors["source1"], tensors["result"], **kept)
        b.copy(top, b.output("z", top.shape))
        engine.expect(fault, b.program())


@pytest.mark.parametrize("density", [None, 0.3, 1])
def test_a_reader_that_waits_on_a_full_kmem(
    density: float | None, engine: EngineBench, rng: np.random.Generator
) -> None:
    """The source is slow and the memory near, so a line is overwritten as soon as it is let go."""
    engine.needs_verilator()
    builder, config = engine.builder(), engine.session.config
    channels = pick(rng, (3, 5, 7))
    inputs = int((config.kmem_bytes + 2048) / 2 / channels / (density or 1))
    inputs = min(inputs, (1 << config.features.channel_bits) - 1)
    weights = rng.normal(size=(channels, inputs, 1, 1))
    weights *= rng.random(weights.shape) < (density or 1)
    # Each of a tile's rows is a load of its own.
    rows = min(config.lanes, 16)
    x, y = builder.input("x", (1, rows, 2)), builder.output("y", (channels, rows, 1))
    sparse, shape = density is not None, (inputs, rows, 2)
    builder.convolve(x, y, weights, in_shape=shape, sparse=sparse, active_ne=0)
    with engine.memory(DramTiming(latency=2)):
        engine.run(builder.program(), random_inputs(builder.program(), rng))
