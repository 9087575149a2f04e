"""The test plan's points for where tensors and kernels lie, and for chained pairs."""

from collections.abc import Callable, Iterator

from ane_cosim.signoff.sample import Point, Sample, Test
from ane_golden import Format, Task, Tensor
from ane_golden.coefficients import channel_map
from ane_golden.regmap.modes import INTERLEAVES, OpMode, TaskType

_Property = Callable[[Tensor], object]


def _tensor(role: str, has: _Property) -> Test:
    return lambda s: (tensor := getattr(s.task, role)) is not None and has(tensor)


def _interleaved(count: int) -> _Property:
    return lambda tensor: tensor.interleave == count


def layouts() -> Iterator[Point]:
    properties: dict[str, _Property] = {
        **{f"interleave.{count}": _interleaved(count) for count in INTERLEAVES[1:]},
        "interleave.transposed": lambda t: t.interleave > 1 and t.transposed,
        "interleave.partly_filled": lambda t: t.stored_shape[1] % t.interleave,
        "fp32": lambda t: t.fp32,
        "wraps_in_l2": lambda t: t.wraps,
    }
    for role in ("source1", "source2", "result"):
        for name, has in properties.items():
            yield f"{role}.{name}", _tensor(role, has)
    yield (
        "source1.interleave.broadcast",
        lambda s: s.task.source1.interleave > 1 and s.task.source1.shape != s.task.in_shape,
    )
    yield (
        "sources.interleaves_differ",
        lambda s: (
            s.task.source2_dma
            and s.task.source2_interleave != s.task.source_interleave
            and s.task.source2_interleave
            and s.task.has_source2
            and "source1" in s.task.dma_roles
        ),
    )
    offsets: dict[str, _Property] = {
        "plain": lambda t: t.first_column and not t.transposed,
        "transposed": lambda t: t.first_column and t.transposed,
        "interleaved": lambda t: t.first_column and t.interleave > 1,
    }
    for name, has in offsets.items():
        yield f"result.pixel_offset.{name}", _tensor("result", has)
    yield "long_header", lambda s: s.task.long_header


def _stored(test: Callable[[Task], object]) -> Test:
    return lambda s: s.task.stores_weights and test(s.task)


def _outside_weights(s: Sample) -> bool:
    taps, task = s.run.coefficients.all_taps, s.task
    outside = (
        (..., slice(task.kernel_height, None), slice(None)),
        (..., slice(task.kernel_width, None)),
    )
    return taps is not None and any(taps[part].any() for part in outside)


def _upsampled(pattern: tuple[int, int]) -> Test:
    return _stored(lambda task: task.upsample == pattern)


def kernels() -> Iterator[Point]:
    for pattern in ((1, 2), (2, 1), (2, 2)):
        yield "upsample.{}x{}".format(*pattern), _upsampled(pattern)
    tests: dict[str, Callable[[Task], object]] = {
        "upsample.several_channels_a_chunk": lambda t: t.spread > 1 < len(channel_map(t)[0][0]),
        "upsample.unicast": lambda t: t.spread > 1 and t.unicast,
        "upsample.integer": lambda t: t.spread > 1 and t.integer_mode,
        "upsample.sparse": lambda t: t.spread > 1 and t.sparse,
        "sparse.padded_to_2": lambda t: t.sparse and not t.small_source,
        "sparse.padded_to_4": lambda t: t.sparse and t.small_source,
        "sparse.wide_masks": lambda t: t.sparse and t.wide_masks,
        "palette": lambda t: t.palette and not t.mask_only,
        "int8_on_fp16": lambda t: t.kernel_format == Format.INT8 and not t.integer_mode,
        "uint8_on_fp16": lambda t: t.kernel_format == Format.UINT8 and not t.integer_mode,
        "outside_taps.read_as_zero": lambda t: (
            t.nominal_taps and t.stored_kernel_shape != t.kernel_shape
        ),
        "strided.several_rounds": lambda t: t.strided_kernel and len(channel_map(t)[0]) > 1,
        "strided.several_groups": lambda t: t.strided_kernel and t.groups > 1,
        "strided.sparse": lambda t: t.strided_kernel and t.sparse,
        "kernel_base": lambda t: t.kernel_base,
    }
    for name, test in tests.items():
        yield name, _stored(test)
    yield "outside_taps.dense", lambda s: not s.task.sparse and _outside_weights(s)
    yield "outside_taps.sparse", lambda s: s.task.sparse and _outside_weights(s)
    yield "shared_table.with_chunks", lambda s: s.task.shares_table and s.task.has_chunks
    yield "shared_table.alone", lambda s: s.task.shares_table and not s.task.has_chunks


def _pair(test: Callable[[Task, Task], object]) -> Test:
    return lambda s: s.run.producer is not None and test(s.run.producer.task, s.task)


def _from_cores(op: OpMode) -> Test:
    return _pair(lambda first, _: first.on_cores and first.op_mode == op)


def _planar_half(kind: TaskType, position: int) -> Test:
    return _pair(lambda *pair: pair[position].task_type == kind)


def _beside(has: _Property) -> Test:
    def test(_: Task, second: Task) -> bool:
        return any(t and not t.chained and has(t) for t in (second.source1, second.source2))

    return _pair(test)


def chains() -> Iterator[Point]:
    for op in OpMode:
        yield f"from.{op.name}", _from_cores(op)
    for kind in (TaskType.UNARY, TaskType.BINARY, TaskType.OFFSET_GAIN):
        yield f"from.{kind.name}", _planar_half(kind, 0)
        yield f"into.{kind.name}", _planar_half(kind, 1)
    yield "from.upsampling", _pair(lambda first, _: first.spread > 1)
    yield "from.integer_sums", _pair(lambda first, _: first.integer_mode)
    yield "into.table", _pair(lambda _, second: second.has_table)
    yield "into.source2", _pair(lambda _, second: second.chained_sources == ["source2"])
    yield "into.both_sources", _pair(lambda _, second: len(second.chained_sources) == 2)
    others: dict[str, _Property] = {
        "l2": lambda t: t.in_l2,
        "dram": lambda t: not t.in_l2,
        "8_bit": lambda t: t.format != Format.FP16,
        "transposed": lambda t: t.transposed,
        "interleaved": lambda t: t.interleave > 1,
    }
    for name, has in others.items():
        yield f"beside.{name}", _beside(has)
    yield "beside.kept", _pair(lambda _, second: second.kept_source1 or second.kept_source2)
    yield (
        "beside.broadcast",
        _pair(
            lambda _, t: (
                t.task_type == TaskType.BINARY and t.source2 and t.source2.shape != t.source1.shape
            )
        ),
    )
    yield "result.transposed", _pair(lambda _, second: second.result.transposed)
    yield "result.over_other_source", _pair(lambda _, t: t.result in (t.source1, t.source2))
    yield "result.over_first_source", _pair(lambda first, second: second.result == first.source1)
