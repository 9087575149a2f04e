"""Moves a tensor from one layout to another: in one copy if strides allow, else in two or three."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from ane_compiler.lowering.emitter import Emitter, WrongLayout, need
from ane_compiler.lowering.steps import COPY
from ane_compiler.lowering.views import ALIGNMENT, Use, View, constant_view, memory_order, pack

LAYOUT_COPY = "layout copy"
_DETOURS = 3


def copy(
    e: Emitter, source: View, target: View, role: str = LAYOUT_COPY, scale: float = 1.0
) -> View:
    """`source` and `target` have the same elements in row-major order; shapes do not matter."""
    origin = e.origin
    if role == LAYOUT_COPY:
        e.origin = e.transposes.get(source, origin)

    def direct(start: View) -> View:
        e.walk(replace(COPY, scale=scale), [start], target.reshape(start.shape), role)
        return target

    def through(start: View, middle: View) -> View:
        return direct(e.walk(COPY, [start], middle, LAYOUT_COPY))

    def routes(start: View) -> Iterator[Callable[[], View]]:
        yield partial(direct, start)
        yield from (partial(through, start, middle) for middle in _row_major_stops(start, target))

    def spread_first(middle: View) -> View:
        return e.cheapest(routes(e.walk(COPY, [source], middle, LAYOUT_COPY)))

    try:
        before = len(e.steps)
        try:
            direct(source)
            if len(e.steps) == before + 1:
                return target
            del e.steps[before:]
        except WrongLayout:
            pass
        attempts = list(routes(source))
        attempts += [partial(spread_first, middle) for middle in _spread_stops(source)]
        return e.cheapest(attempts)
    finally:
        e.origin = origin


def relayout(e: Emitter, view: View, dense: int | None, inner: Sequence[int] = ()) -> View:
    """A copy whose rows run along axis `dense`, and are stepped first by the axes `inner`."""
    row = [] if dense is None or view.shape[dense] == 1 else [dense]
    others = [axis for axis in range(len(view.shape)) if axis not in row]
    others.sort(key=lambda axis: axis in inner)
    key = (view, (*row, None, *others))
    if key not in e.copies:
        contents = view.buffer.contents
        if view.buffer.use is Use.CONSTANT and contents and contents[0] == view and not inner:
            result = constant_view(contents[1], dense, view.buffer.dtype)
        else:
            result = copy(e, view, pack(view.shape, row, others, view.buffer.dtype))
        e.copies[key] = result
    return e.copies[key]


def layouts(e: Emitter, view: View, *dense: int | None) -> list[Callable[[], View]]:
    """Ways to get `view`: as it is, or copied so that one of these axes is dense."""
    return [lambda: view, *(partial(relayout, e, view, axis) for axis in dict.fromkeys(dense))]


def rearranged(
    e: Emitter, view: View, change: Callable[[View], View | None], cut: Sequence[int] = ()
) -> View:
    """`change(view)`, after a copy if strides cannot express it. It slices the axes `cut`."""

    def attempt(get: Callable[[], View]) -> View:
        return need(change(get()))

    choices = layouts(e, view, view.dense_axis, *longest_axes(view, cut))
    return change(view) or e.cheapest(partial(attempt, get) for get in choices)


def longest_axes(view: View, without: Sequence[int] = ()) -> list[int | None]:
    """The axes that would make the longest rows, best first; then None."""
    axes = [a for a, size in enumerate(view.shape) if size > 1 and a not in without]
    return [*sorted(axes, key=lambda axis: (-view.shape[axis], -axis))[:2], None]


def _row_major_stops(source: View, target: View) -> Iterator[View]:
    """Buffers in row-major order, but for one loop that makes the rows; or with no rows at all.

    The last suits any reshape, since it is a single aligned stride, but it is the slowest.
    """
    loops = {
        (mode.size, math.prod(inner.size for inner in view.modes[i + 1 :]))
        for view in (source, target)
        for i, mode in enumerate(view.modes)
    }
    for size, inner in [*sorted(loops, reverse=True)[:_DETOURS], (1, 1)]:
        sizes = (source.size // (size * inner), size, inner)
        yield pack(sizes, [1], [0, 2], source.buffer.dtype).reshape(source.shape)


def _spread_stops(source: View) -> Iterator[View]:
    """Buffers in the source's own order, with its rows taken apart so that they can be cut up."""
    if sum(mode.stride % ALIGNMENT != 0 for mode in source.modes) < 2:
        return
    sizes, order = [mode.size for mode in source.modes], memory_order(source)
    whole = [i for i in order if source.modes[i].stride % ALIGNMENT == 0]
    for row in [*([i] for i in sorted(whole, key=lambda i: -sizes[i])[:_DETOURS]), []]:
        others = [i for i in order if i not in row]
        yield pack(sizes, row, others, source.buffer.dtype).reshape(source.shape)
