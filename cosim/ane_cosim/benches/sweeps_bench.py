"""Sizes and addresses over their whole ranges, where random programs keep to the usual ones."""

from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.host import DramTiming
from ane_golden import Builder, Fault, Format, Generation, Tensor
from ane_golden.generator.data import pick
from ane_golden.regmap.modes import L2_ALIGNMENT, LOGICAL_CORES, MAX_STRIDE
from ane_golden.tensor import DTYPES, align

_ROLES = ("source1", "source2", "result", "keep", "keep_b")


def _either_generation(engine: EngineBench, rng: np.random.Generator) -> Builder:
    return engine.builder(Generation(rng.integers(1 + engine.session.config.features.m4_decoder)))


@pytest.mark.parametrize("stride", range(1, MAX_STRIDE + 1))
def test_every_kernel_size(stride: int, engine: EngineBench, rng: np.random.Generator) -> None:
    """Along each axis, with random padding, and real weights in the taps that a stride adds."""
    engine.needs_verilator()
    builder, most = engine.builder(), engine.session.config.features.max_kernel
    x = builder.input("x", (1, *[most + 2 * MAX_STRIDE] * 2))
    for size in range(1, most + 1):
        for axes in (np.s_[:], np.s_[::-1]):
            window, strides = (size, 1)[axes], (stride, 1)[axes]
            builder.convolve(
                x,
                builder.scratch((2, 2, 2)),
                rng.normal(size=(2, 1, *(align(size, stride), 1)[axes])),
                window=window,
                stride=strides,
                padding=(int(rng.integers(size + 1)), 0)[axes],
            )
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
