"""The test plan: named situations that the engine must meet, and get right, in a regression."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from math import inf, isinf

import numpy as np

from ane_cosim.signoff import plan_dataflow
from ane_cosim.signoff.sample import Point, Sample, Test
from ane_golden import Fault, Task, mac
from ane_golden.activation import LINEAR_SHAPES, UNSAMPLED_SHAPES
from ane_golden.coefficients import channel_map
from ane_golden.cores import Term
from ane_golden.fp16 import MAGNITUDE, MIN_EXPONENT, fp32_operand, operand, round_fp16
from ane_golden.regmap import modes
from ane_golden.regmap.modes import FP16_INFINITY, Format

_STEP = 2.0**-mac.FRACTION_BITS


def _product(test: Callable[[Term, int], bool]) -> Test:
    return lambda s: any(test(*product) for product in s.products)


def _readout(test: Callable[[np.ndarray], np.ndarray]) -> Test:
    return lambda s: s.task.accumulates and test(s.before_activation & MAGNITUDE).any()


def _is_tie(term: Term, exponents: int) -> bool:
    return exponents >= mac.DROP_BELOW and term.activation * term.weight / _STEP % 1 == 0.5


def _readout_tie(s: Sample) -> bool:
    scale = float(operand(s.task.post_scale)) * _STEP / 2**s.task.post_right_shift
    values = np.array([terms[-1].total for terms in s.float_sums if not isinf(terms[-1].total)])
    return bool((round_fp16(values * scale) != round_fp16(values * scale * (1 - 2**-45))).any())


def _sticks(s: Sample) -> bool:
    """A saturated sum meets a term that would have brought it back."""
    steps = (pair for terms in s.float_sums for pair in pairwise(terms))
    return any(isinf(a.total) and b.aligned and (a.total > 0) != (b.aligned > 0) for a, b in steps)


def _arithmetic() -> Iterator[Point]:
    yield "product.exact", _product(lambda t, e: t.aligned * _STEP == t.activation * t.weight)
    yield (
        "product.rounded",
        _product(lambda t, e: 0 != t.aligned != t.activation * t.weight / _STEP),
    )
    yield "product.positive_tie", _product(lambda t, e: _is_tie(t, e) and t.aligned > 0)
    yield "product.negative_tie", _product(lambda t, e: _is_tie(t, e) and t.aligned < 0)
    yield "product.just_kept", _product(lambda t, e: e == mac.DROP_BELOW and t.aligned != 0)
    yield (
        "product.just_dropped",
        _product(
            lambda t, e: e == mac.DROP_BELOW - 1 and abs(t.activation * t.weight) >= _STEP / 2
        ),
    )
    yield "product.too_large", _product(lambda t, e: abs(t.aligned) >= mac.LIMIT)
    for side in ("activation", "weight"):
        for kind, low, high in (
            ("subnormal", 0, 2.0**MIN_EXPONENT),
            ("infinity", 65536, 65537),
            ("nan", 65537, inf),
        ):
            yield f"{side}.{kind}", _product(partial(_operand_within, side, low, high))
    yield "sum.saturates_up", lambda s: any(terms[-1].total == inf for terms in s.float_sums)
    yield "sum.saturates_down", lambda s: any(terms[-1].total == -inf for terms in s.float_sums)
    yield "sum.stays_saturated", _sticks
    yield "sum.integer_saturates", lambda s: s.task.integer_mode and s.run.saturated
    yield "readout.tie", _readout_tie
    yield "readout.zero", _readout(lambda y: y == 0)
    yield "readout.subnormal", _readout(lambda y: (y > 0) & (operand(y) < 2.0**MIN_EXPONENT))
    yield (
        "readout.overflows",
        lambda s: not s.run.saturated and _readout(lambda y: y == FP16_INFINITY)(s),
    )
    yield (
        "readout.zero_scale_on_saturated",
        lambda s: (
            s.run.saturated and not s.task.channel_scales and not s.task.post_scale & MAGNITUDE
        ),
    )
    for format in (Format.UINT8, Format.INT8):
        for end in ("min", "max"):
            yield f"result.{format.name}.at_{end}", partial(_reaches, format, end)


def _operand_within(side: str, low: float, high: float, term: Term, _: int) -> bool:
    return bool(low <= abs(getattr(term, side)) < high)


def _reaches(format: Format, end: str, s: Sample) -> bool:
    result = s.run.result
    return s.task.result_format == format and getattr(np.iinfo(result.dtype), end) in result


def _tables() -> Iterator[Point]:
    def meets(region: str, segment: int | None = None, **wanted: int) -> Test:
        return lambda s: any(
            found == region
            and segment in (None, at)
            and all(getattr(table, name) == value for name, value in wanted.items())
            for table, found, at in s.table_regions
        )

    for shape in modes.TableShape:
        lines = ("left line", "right line") if shape in LINEAR_SHAPES else ()
        inside = shape.name.lower() if shape in UNSAMPLED_SHAPES else "samples"
        for region in ("low clamp", inside, "high clamp", *lines):
            yield f"{shape.name}.{region}", meets(region, shape=shape)
    for symmetry in modes.Symmetry:
        yield f"symmetry.{symmetry.name}", meets("samples", symmetry=symmetry)
    yield "zeroed_negative", meets("negative")
    for k in modes.TABLE_KS[modes.TableShape.CENTRED]:
        yield f"k.{k}", meets("right line" if k == modes.LINES_ONLY_K else "samples", k=k)
    yield "first_segment", meets("samples", 0)
    yield "last_segment", meets("samples", modes.TABLE_SEGMENTS - 1)
    yield "differs_between_cores", lambda s: len(set(s.run.coefficients.tables)) > 1


def _field(name: str, value: int | None, applies: str | None) -> Test:
    """The field has `value`, or any but zero, in a task of which the property `applies` holds."""

    def test(s: Sample) -> bool:
        found = getattr(s.task, name)
        relevant = not applies or bool(getattr(s.task, applies.lstrip("~"))) != (applies[0] == "~")
        return relevant and bool(found if value is None else found == value)

    return test


def _planar(reduces: bool, test: Callable[[Task], bool]) -> Test:
    return lambda s: not s.task.on_cores and s.task.reduces == reduces and test(s.task)


def _has_a_constant_past_fp16(task: Task) -> bool:
    values = [fp32_operand(bits) for bits in (task.planar_scale32, task.planar_bias32)]
    return bool(task.fp32_constants and (operand(round_fp16(values)) != values).any())


def _modes() -> Iterator[Point]:
    for name, values, applies in (
        ("task_type", modes.TaskType, None),
        ("source1_mode", modes.SourceMode, None),
        ("source2_mode", modes.SourceMode, "has_source2"),
        ("result_mode", modes.ResultMode, None),
        ("source1_format", Format, None),
        ("source2_format", Format, "has_source2"),
        ("result_format", Format, None),
        ("kernel_format", Format, "stores_weights"),
        ("op_mode", modes.OpMode, "on_cores"),
        ("nonlinear_mode", modes.Nonlinear, "on_cores"),
        ("planar_op", modes.PlanarOp, "~on_cores"),
        ("second_operand", modes.SecondOperand, "has_source2"),
        ("reduction", modes.Reduction, "reduces"),
        ("final_function", modes.FinalFunction, "reduces"),
    ):
        for value in values:
            yield f"{name}.{value.name}", _field(name, value, applies)
    for name, numbers in (
        ("ocg_size", range(modes.MAX_OCG_SIZE + 1)),
        ("active_ne", range(modes.LOGICAL_CORES.bit_length())),
        *((f"stride_{axis}", range(1, modes.MAX_STRIDE + 1)) for axis in "xy"),
        *((f"kernel_{side}", (1, modes.MAX_KERNEL)) for side in ("width", "height")),
    ):
        for number in numbers:
            yield f"{name}.{number}", _field(name, number, "accumulates")
    layout = ("relu", "transposed", "broadcast_c", "broadcast_h", "broadcast_w")
    for applies, names in {
        None: [f"source1_{flag}" for flag in layout],
        "has_source2": [f"source2_{flag}" for flag in layout],
        "on_cores": ["unicast", "cores_transposed", "acc_bias", "post_right_shift"],
        "accumulates": ["bias_mode", "kernel_mode", "channel_scales"],
        "integer_mode": ["source1_zero_point", "sparse"],
        "stores_weights": ["mask_only"],
        "~on_cores": [
            "planar_transposed",
            "planar_relu",
            "planar_abs",
            "negate_source1",
            "not_zero",
        ],
        "reduces": ["epsilon"],
    }.items():
        for name in names:
            yield name, _field(name, None, applies)
    yield (
        "sparse_fp16",
        lambda s: s.task.stores_weights and s.task.sparse and not s.task.integer_mode,
    )
    for name, reduces in (("elementwise", False), ("reducing", True)):
        yield f"pre_scale.{name}", _planar(reduces, lambda t: t.pre_scale != modes.FP16_ONE)
        yield f"fp32_constants.{name}", _planar(reduces, _has_a_constant_past_fp16)
    yield "several_groups", lambda s: s.task.groups > 1
    yield "in_place", lambda s: s.task.source1 == s.task.result


def _remainders() -> Iterator[Point]:
    def pixels(s: Sample) -> int:
        return s.task.out_height * s.task.out_width * s.task.accumulates

    def chunks(s: Sample) -> list[list[range]]:
        return channel_map(s.task) if s.task.stores_weights else [[]]

    def row_bytes(s: Sample) -> int:
        result = s.task.result
        return result.stored_shape[3] * result.interleave * result.dtype.itemsize

    yield "pixels.under_a_tile", lambda s: 0 < pixels(s) < s.config.lanes
    yield "pixels.whole_tiles", lambda s: pixels(s) and pixels(s) % s.config.lanes == 0
    yield "pixels.one_over", lambda s: pixels(s) > 1 and pixels(s) % s.config.lanes == 1
    yield "pixels.one_short", lambda s: pixels(s) % s.config.lanes == s.config.lanes - 1
    yield "pixels.row_over_a_tile", lambda s: pixels(s) and s.task.out_width > s.config.lanes
    yield (
        "channels.idle_logical_cores",
        lambda s: s.task.stores_weights and s.task.out_channels < 1 << s.task.active_ne,
    )
    yield "channels.uneven_chunks", lambda s: len({len(c) for own in chunks(s) for c in own}) > 1
    yield "channels.several_rounds", lambda s: len(chunks(s)[0]) > 1
    yield "channels.short_last_round", lambda s: len(chunks(s)[0]) > len(chunks(s)[-1])
    yield "channels.full_chunk", lambda s: modes.MAX_CHUNK_CHANNELS in map(len, chunks(s)[0])
    yield "channels.more_logical_than_physical_cores", lambda s: len(chunks(s)) > s.config.cores
    yield (
        "kernel.stored_taps_outside",
        lambda s: s.task.stores_weights and s.task.kernel_width % s.task.stride_x,
    )
    yield (
        "kernel.chunk_past_kmem",
        lambda s: (
            len(chunks(s)[0]) == s.task.groups == 1
            and s.task.per_core("coeff_size")[0] > s.config.kmem_bytes
        ),
    )
    yield "row.whole_beats", lambda s: row_bytes(s) % s.config.bus_bytes == 0
    yield "row.partial_beat", lambda s: row_bytes(s) % s.config.bus_bytes
    yield "row.odd_bytes", lambda s: row_bytes(s) % 2


def _overhang(task: Task, axis: str, side: str) -> tuple[int, int, int]:
    """The padding that windows reach before and after the input, and the kernel's size."""
    kernel, before = getattr(task, f"kernel_{side}"), getattr(task, f"pad_{axis}")
    end = (getattr(task, f"out_{side}") - 1) * getattr(task, f"stride_{axis}") + kernel
    return before, end - before - getattr(task, f"in_{side}"), kernel


def _padding() -> Iterator[Point]:
    def edge(op: modes.OpMode, axis: str, side: str, test: Callable[[int, int, int], bool]) -> Test:
        return lambda s: (
            s.task.on_cores and s.task.op_mode == op and test(*_overhang(s.task, axis, side))
        )

    def padded(kind: str, mode: modes.Padding, axis: str, side: str, end: int) -> Test:
        return lambda s: (
            getattr(s.task, kind)
            and s.task.padding_mode == mode
            and _overhang(s.task, axis, side)[end] > 0
        )

    convolution = modes.OpMode.CONVOLUTION
    for axis, side, first, last in (
        ("x", "width", "left", "right"),
        ("y", "height", "top", "bottom"),
    ):
        for op in modes.OpMode:
            yield f"{op.name}.{first}", edge(op, axis, side, lambda a, b, k: a > 0)
            yield f"{op.name}.{last}", edge(op, axis, side, lambda a, b, k: b > 0)
        for mode in modes.Padding:
            for name, end in ((first, 0), (last, 1)):
                yield f"pooling.{mode.name}.{name}", padded("pools", mode, axis, side, end)
        for name, end in ((first, 0), (last, 1)):
            yield f"repeated.{name}", padded("accumulates", modes.Padding.EDGE, axis, side, end)
        yield f"whole_window.{first}", edge(convolution, axis, side, lambda a, b, k: a >= k)
        yield f"whole_window.{last}", edge(convolution, axis, side, lambda a, b, k: b >= k)
        yield f"input_left_over.{last}", edge(convolution, axis, side, lambda a, b, k: b < 0)


def _name(*parts: str) -> str:
    return ".".join(parts).lower().replace(" ", "_")


def fault_point(fault: Fault) -> str:
    return _name("fault", fault.name)


TASK_POINTS: dict[str, Test] = {
    _name(group, name): test
    for group, points in {
        "arithmetic": _arithmetic,
        "table": _tables,
        "mode": _modes,
        "layout": plan_dataflow.layouts,
        "kernel": plan_dataflow.kernels,
        "chain": plan_dataflow.chains,
        "remainder": _remainders,
        "padding": _padding,
    }.items()
    for name, test in points()
}
POINTS = (*TASK_POINTS, *(fault_point(fault) for fault in Fault if fault))
