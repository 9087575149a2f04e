"""Corners that random programs rarely reach. Mutation testing showed that each was missing."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from ane_cosim.benches.engine import EngineBench, random_inputs
from ane_cosim.benches.plugin import require
from ane_cosim.host import DramTiming
from ane_cosim.session import request_for
from ane_golden import Fault, Format, Program, Tensor, convolution, place, tables
from ane_golden.assembler import link
from ane_golden.regmap.modes import (
    DMA_ALIGNMENT,
    FP16_INFINITY,
    L2_ALIGNMENT,
    L2_RING_BYTES,
    LOGICAL_CORES,
    TABLE_KS,
    Nonlinear,
    TableShape,
    TableWord,
)
from ane_golden.regmap.task import HEADER_WORDS
from ane_golden.tensor import align

_SIGNALLING_NAN = FP16_INFINITY + 1


def _changed(program: Program, **fields: int | list[int]) -> Program:
    """Its last task with other fields, which a builder might refuse."""
    *others, last = program.tasks()
    return replace(program, descriptors=link([*others, last.replace(**fields)])[0])


@pytest.mark.parametrize("over", [0, 1])
def test_the_last_byte_of_l2(over: int, engine: EngineBench) -> None:
    builder, shape = engine.builder(), (1, 1, 1, L2_ALIGNMENT + over)
    row = Tensor.packed(None, engine.session.config.l2_bytes - L2_ALIGNMENT, shape, Format.INT8)
    builder.copy(builder.input("x", shape), row)
    builder.copy(row, builder.output("y", shape))
    engine.expect(Fault.L2_RANGE if over else Fault.NONE, builder.program())


def test_l2_is_a_ring(engine: EngineBench, rng: np.random.Generator) -> None:
    """The second half of a row that is written across 2 MiB lies at address 0."""
    builder, half = engine.builder(), L2_ALIGNMENT // 2
    row = Tensor.packed(None, L2_RING_BYTES - L2_ALIGNMENT, (1, 1, 1, 2 * half), Format.FP16)
    builder.copy(builder.input("x", row.shape), replace(row, wraps=True))
    builder.copy(replace(row, offset=0).slice(3, 0, half), builder.output("y", (half,)))
    x = rng.normal(size=2 * half).astype(np.float16)
    y = engine.run(builder.program(), [x])["y"]
    require((y == x[half:]).all(), "L2 did not wrap")


@pytest.mark.parametrize("shape", [*map(int, TableShape), 8, 16])
def test_a_table_needs_its_own_spacing(shape: int, engine: EngineBench) -> None:
    builder, config = engine.builder(), engine.session.config
    table = tables.tanh(numerics=config.numerics)
    builder.copy(builder.input("x", (2,)), builder.output("y", (2,)), activation=table)
    program = builder.program()
    for k in (-2, -1, 0, 4, 5, 6, 7):
        words = table.words.copy()
        words[[TableWord.K, TableWord.MODE]] = k & 0xFFFF, shape
        constants = program.constants.replace(table.data, words.tobytes())
        known = any(shape == own and k in ks for own, ks in TABLE_KS.items())
        known &= config.features.table_shapes or shape <= TableShape.NEGATIVE
        fault = Fault.NONE if known else Fault.UNIMPLEMENTED_MODE
        engine.expect(fault, replace(program, constants=constants))


@pytest.mark.parametrize("holding", ["weights", "table"])
@pytest.mark.parametrize("field", ["coeff_enable", "coeff_size"])
def test_each_core_has_its_own_block(field: str, holding: str, engine: EngineBench) -> None:
    builder, shape = engine.builder(), (LOGICAL_CORES, 1, 1)
    x, y = builder.input("x", shape), builder.output("y", shape)
    if holding == "table":
        task = builder.copy(x, y, activation="tanh", active_ne=4)
    else:
        task = builder.convolve(x, y, np.ones((LOGICAL_CORES, *shape)), active_ne=4)
    for core in range(LOGICAL_CORES):
        values = task.per_core(field)
        values[core] = 0
        engine.expect(Fault.COEFFICIENT_OVERRUN, _changed(builder.program(), **{field: values}))


@pytest.mark.parametrize("malformed", [False, True])
def test_a_descriptor_that_leaves_memory(malformed: bool, engine: EngineBench) -> None:
    """The packets that could be read are decoded before the bus error arrives."""
    program = convolution((1, 1, 1), np.ones((1, 1, 1, 1)))
    image = place(program, [np.ones((1, 1, 1))])
    request, address = request_for(image), image.memory.end - DMA_ALIGNMENT
    image.memory.write(address, image.memory.window(request.address, DMA_ALIGNMENT).tobytes())
    image.memory.window(address + 4 * HEADER_WORDS, 1)[0] |= malformed
    [event] = engine.check(image.memory, [replace(request, address=address)]).record.events
    fault = Fault.MALFORMED_PACKET if malformed else Fault.BUS_ERROR
    require(event.fault == fault, f"the descriptor gave {event.fault.name}, not {fault.name}")


def test_a_planar_task_ignores_the_cores_modes(engine: EngineBench) -> None:
    builder = engine.builder()
    builder.elementwise(builder.input("x", (3,)), None, builder.output("y", (3,)))
    for mode in ({"nonlinear_mode": Nonlinear.TABLE}, {"bias_mode": 1}, {"channel_scales": 1}):
        engine.expect(Fault.NONE, _changed(builder.program(), kernel_bar_enable=0, **mode))


def test_nan_and_infinity_as_finite_operands(engine: EngineBench) -> None:
    """Their exact values show only when something brings the result back into range."""
    lanes = engine.session.config.lanes
    specials = np.repeat([FP16_INFINITY, _SIGNALLING_NAN], lanes).astype("<u2").view("<f2")
    largest = int(np.float16(-65504).view("<u2"))
    builder = engine.builder()
    builder.copy(builder.input("x", specials.shape), builder.output("y", specials.shape))
    engine.run(_changed(builder.program(), acc_bias=largest), [specials])

    builder = engine.builder()
    builder.elementwise(builder.input("x", (lanes,)), None, builder.output("y", (lanes,)))
    for field in ("planar_scale", "planar_bias"):
        small = np.full(lanes, 0.25 if field == "planar_scale" else -65504)
        engine.run(_changed(builder.program(), **{field: _SIGNALLING_NAN}), [small])


@pytest.mark.parametrize("scale", [0, 1])
def test_an_infinite_weight(scale: int, engine: EngineBench) -> None:
    """It counts as 65536, so only the larger inputs saturate. A zero scale hides even that."""
    program = convolution((1, 1, 4), np.full((1, 1, 1, 1), 65504), scale=scale)
    largest, infinity = (np.float16(value).tobytes() for value in (65504, np.inf))
    program = replace(program, constants=program.constants.replace(largest, infinity))
    engine.run(program, [np.array([0.25, -0.25, 2, -2])])


def test_a_maximum_tells_nan_from_infinity(engine: EngineBench) -> None:
    """And one NaN from another. AccBias brings the larger back into range."""
    lanes, builder = engine.session.config.lanes, engine.builder()
    pairs = list(permutations(FP16_INFINITY + np.array([0, 1, 0x1FF, 0x200, 0x202]), 2))
    x = np.array(pairs, "<u2").view("<f2")[..., None].repeat(lanes, axis=2)
    y = builder.output("y", (len(pairs), 1, lanes))
    builder.maximum(builder.input("x", x.shape), y, (2, 1), acc_bias=-65504)
    engine.run(builder.program(), [x])


def test_a_chunk_outlasts_the_prefetch(engine: EngineBench, rng: np.random.Generator) -> None:
    """A block longer than KMem, whose first chunk a second tile reads again."""
    config, builder = engine.session.config, engine.builder()
    inputs = config.kmem_bytes // 128
    x = builder.input("x", (inputs, 1, config.lanes + 1))
    y = builder.output("y", (72, 1, config.lanes + 1))
    builder.convolve(x, y, rng.normal(size=(72, inputs, 1, 1)), active_ne=0)
    engine.run(builder.program(), random_inputs(builder.program(), rng))


def test_a_task_writes_on_from_where_the_last_ended(
    engine: EngineBench, rng: np.random.Generator
) -> None:
    builder = engine.builder()
    x, y = builder.input("x", (1, 1, 32)), builder.output("y", (1, 2, 32))
    for row in range(2):
        builder.copy(x, y.slice(2, row, row + 1))
    engine.run(builder.program(), random_inputs(builder.program(), rng))


def test_memory_slower_than_the_engine(engine: EngineBench, rng: np.random.Generator) -> None:
    """Results back up through every queue between the drain and the bus."""
    engine.needs("counters")
    program = convolution((1, 2, 24), rng.normal(size=(32, 1, 1, 1)), **engine.made_for)
    with engine.memory(DramTiming(latency=2, bytes_per_cycle=1)):
        [slow] = engine.expect(Fault.NONE, program).counters
    [quick] = engine.expect(Fault.NONE, program).counters
    require(slow.result_bytes == quick.result_bytes, f"a stalled write was counted twice in {slow}")


def test_counters_count_no_more_than_happened(engine: EngineBench) -> None:
    """A first read takes the DRAM's latency, and every byte counted is a bus beat of its own."""
    engine.needs("counters")
    program = convolution((1, 1, 1), np.ones((1, 1, 1, 1)))
    [(_, size, task)] = program.chain()
    [counted] = engine.expect(Fault.NONE, program).counters
    beat = engine.session.config.bus_bytes
    for name, most in {
        "descriptor_bytes": align(size, DMA_ALIGNMENT),
        "kernel_bytes": task.per_core("coeff_size")[0] + beat,
        "source_bytes": beat,
        "result_bytes": beat,
    }.items():
        value = getattr(counted, name)
        require(0 < value <= most and value % beat == 0, f"{name} is wrong in {counted}")
    require(counted.source_stalls >= engine.session.dram.latency, f"too few stalls in {counted}")
    require(0 < counted.drain_stalls < counted.cycles, f"drain_stalls is wrong in {counted}")
