"""What a step costs, by the estimator, and the layout of its kernel that costs least."""

import math
from collections.abc import Container, Iterator
from dataclasses import replace

from ane_compiler.graph.activations import RELU
from ane_compiler.lowering.steps import Operand, PlanarWork, Step, TypeZeroWork
from ane_compiler.lowering.views import Buffer, Use
from ane_compiler.target import Target
from ane_golden.regmap.modes import (
    SPARSE_CHANNEL_MULTIPLE,
    FinalFunction,
    OpMode,
)
from ane_golden.timing import Access, Axis, Job, Kernel, Unit, estimate_job
from ane_golden.timing.estimate import setup_cycles

_DESCRIPTOR_BYTES = 628
_NEARLY_AS_FAST = 1.002
"""Of such layouts the one with the largest chunks is taken, since it reads its source least."""

InL2 = Container[Buffer] | None
"""Until buffers have addresses, every intermediate one is taken to be in L2."""


def cycles(target: Target, step: Step, follower: Step | None = None) -> int:
    """Those of a step, or of a chained pair."""
    job = fastest_job(target, step, follower)
    tasks = 1 if follower is None else 2
    return estimate_job(job, target.sizes).cycles + tasks * setup_cycles(
        _DESCRIPTOR_BYTES, target.sizes
    )


def fastest_job(
    target: Target, step: Step, follower: Step | None = None, in_l2: InL2 = None
) -> Job:
    job = _job(step, in_l2)
    if follower is not None:
        second = _job(follower, in_l2)
        copies = isinstance(step.work, TypeZeroWork) and step.work.mode is OpMode.COPY
        job = replace(
            job,
            result=second.result,
            units=job.units | second.units,
            joined=second.sources,
            reuses=copies and step.sources[0] in follower.sources,
        )
    if not isinstance(step.work, TypeZeroWork) or step.work.mode is not OpMode.CONVOLUTION:
        return job
    options = [replace(job, kernel=each) for each in _kernels(target, step.work, step, job)]
    times = [estimate_job(option, target.sizes).cycles for option in options]
    return next(o for o, t in zip(options, times, strict=True) if t <= _NEARLY_AS_FAST * min(times))


def _job(step: Step, in_l2: InL2) -> Job:
    work, (groups, channels, rows, columns) = step.work, step.shape

    def access(operand: Operand, columns: int) -> Access:
        buffer = operand.buffer
        near = buffer.use is Use.INTERMEDIATE if in_l2 is None else buffer in in_l2
        item = buffer.dtype.itemsize
        return Access(
            near, item, operand.transposed, operand.interleave, operand.shape[3] < columns
        )

    sources = [access(each, columns) for each in step.sources if each.buffer.use is not Use.CHAINED]
    y, x, inputs = Axis(rows, rows), Axis(columns, columns), 1
    if isinstance(work, PlanarWork):
        sources += sources[1:] * (work.channel_gains is not None)
        used = {
            Unit.PLANAR: True,
            Unit.REDUCER: work.reduction is not None,
            Unit.RECIPROCAL: work.final_function is FinalFunction.RECIPROCAL,
            Unit.RSQRT: work.final_function is FinalFunction.RSQRT,
        }
    else:
        inputs, channels = 1 if work.unicast else channels, step.result.shape[1]
        parts = (
            step.shape[2:],
            step.result.shape[2:],
            work.spread,
            work.kernel,
            work.strides,
            work.padding,
        )
        y, x = (Axis(n, out // spread, *rest) for n, out, spread, *rest in zip(*parts, strict=True))
        used = {
            Unit.PLANAR: work.planar,
            Unit.READOUT: not work.planar,
            Unit.TABLE: work.activation not in (None, RELU),
        }
    return Job(
        groups=groups,
        channels=channels,
        y=y,
        x=x,
        sources=tuple(sources),
        result=access(step.result, 1),
        units=frozenset(unit for unit, is_used in used.items() if is_used),
        inputs=inputs,
        edges=isinstance(work, TypeZeroWork) and work.edges,
        tables=used.get(Unit.TABLE, False),
    )


def _kernels(target: Target, work: TypeZeroWork, step: Step, job: Job) -> Iterator[Kernel]:
    """Each way to lay out a convolution's weights, the most usual first."""
    features, spread = target.features, math.prod(work.spread)
    integer = step.sources[0].buffer.dtype.itemsize == 1
    stores = work.weights is not None or work.computed is not None
    kernels = job.groups * job.channels * spread * job.inputs
    biases = (work.biases is not None) * (1 + integer) + (work.channel_scales is not None)
    item = work.weight_bytes * stores
    kernel = Kernel(
        bytes=round(kernels * job.y.stored * job.x.stored * item),
        unicast=work.unicast,
        spread=work.spread,
        integer=integer,
        biases=biases + bool(work.acc_bias),
        all_taps=stores,
    )
    if work.computed:
        cores = 1 << (work.computed.cores - 1).bit_length()
        yield replace(kernel, logical_cores=cores, chunk=work.computed.chunk_channels)
        return
    formats = [kernel]
    if stores and work.strides != (1, 1) and features.compressed_weights:
        size = kernels * (job.y.kernel * job.x.kernel * item + job.y.stored * job.x.stored / 8)
        formats.insert(0, replace(kernel, bytes=round(size), padding=SPARSE_CHANNEL_MULTIPLE))
    if work.unicast:
        # Its channels are taken one at a time, so more logical cores are only more blocks to open.
        yield from formats
        return
    cores = min(1 << (job.channels - 1).bit_length(), features.logical_cores)
    most = min(features.chunk_channels // spread, 1 << (-(-job.channels // cores) - 1).bit_length())
    for format in formats:
        for power in reversed(range(most.bit_length())):
            yield replace(format, logical_cores=cores, chunk=1 << power)
