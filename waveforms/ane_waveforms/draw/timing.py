"""A timing diagram of a window of cycles."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice

from ane_golden import InputError, LimitError
from ane_golden.regmap.phase import Phase
from ane_waveforms.draw import svg
from ane_waveforms.draw.svg import CHARACTER_WIDTH, element, number
from ane_waveforms.trace import Trace, Window

MAX_CELLS = 1_000_000
"""Signals times cycles."""
DEFAULT_CYCLES = 24

_TOP, _ROW, _HEIGHT, _SLANT = 58, 28, 19, 3
_NARROWEST_CYCLE, _WIDEST_CYCLE, _SCREEN = 44, 100, 1800
_SHORT_WINDOW, _LONGEST_NAME = 100, 60
_FILLS = ("#ddf4ff", "#fff1e5", "#dafbe1", "#fbefff")
_ALARM = "#ffcecb"
_ALARMING = ("x", "z", "+inf", "-inf", "inf")

Run = tuple[int, int, str]
"""The first cell, the cell after the last, and the text."""


def default_signals(trace: Trace) -> list[str]:
    """The first traced lane; or else the task and its traffic; or another design's first few."""
    if trace.origin is None:
        return list(islice(trace.widths, 24))
    for name in trace.match("lane*.sum")[:1]:
        core, lane = name.split(".")[0], name.removesuffix(".sum")
        controls = (f"{core}.{signal}" for signal in ("mac", "first", "last", "slot", "weight"))
        values = (f"{lane}.{signal}" for signal in ("activation", "product", "sum", "saturated"))
        return ["clk", *controls, *values]
    bus = (f"dram.m_axi_{pin}" for pin in ("arvalid", "araddr", "rvalid", "wvalid"))
    results = ("result.valid", "result.value0")
    return ["clk", "task.number", "task.phase", *bus, "activity.cores", "activity.macs", *results]


def default_window(trace: Trace) -> Window:
    """From just before the first MAC; or the first result, if there is none; or the start."""
    start = None
    if trace.origin:
        busy = trace.match("core*.mac")[:1] or ["activity.cores"]
        for cycle, state, _ in trace.cycles([*busy, "result.valid", "task.phase"]):
            start = cycle if start is None else start
            if state["task.phase"] == Phase.RUN and (state[busy[0]] or state["result.valid"]):
                start = max(cycle - 2, start)
                break
    cycles = [cycle for cycle, _, _ in islice(trace.cycles([], Window(start or 0)), DEFAULT_CYCLES)]
    return Window(cycles[0], cycles[-1]) if cycles else Window()


def timing_diagram(
    trace: Trace,
    signals: Sequence[str] = (),
    window: Window | None = None,
    *,
    task: int | None = None,
    title: str | None = None,
) -> str:
    """SVG. `signals` are as for `Trace.columns`. A value too long for its box is in its tooltip."""
    columns = trace.columns(signals or default_signals(trace))
    window = default_window(trace) if window is None and task is None else window
    most = MAX_CELLS // max(len(columns), 1)
    rows = list(islice(trace.rows(columns, window, task), most + 1))
    if not rows:
        raise InputError(f"{trace.path} has no cycle in that window")
    if len(rows) > most:
        raise LimitError(f"a diagram of {len(columns)} signals has at most {most:,} cycles")

    runs = [list(_runs([texts[at] for _, texts in rows])) for at in range(len(columns))]
    step = _cycle_width([run for own in runs for run in own], len(rows))
    names = [column.title[-_LONGEST_NAME:] for column in columns]
    left = round(24 + CHARACTER_WIDTH * max(len(name) for name in [trace.unit, *names]))
    bottom = _TOP + _ROW * len(columns)

    parts = [svg.text(left - 12, _TOP - 12, trace.unit, text_anchor="end", fill=svg.MUTED)]
    every = int((len(str(rows[-1][0])) * CHARACTER_WIDTH + 8) // step) + 1
    for at, (cycle, _) in list(enumerate(rows))[::every]:
        x = left + at * step
        parts.append(svg.line(x, _TOP - 22, x, bottom))
        parts.append(svg.text(x + 3, _TOP - 12, str(cycle), fill=svg.MUTED))
    for index, column in enumerate(columns):
        y = _TOP + index * _ROW
        parts.append(svg.text(left - 12, y + 14, names[index], text_anchor="end"))
        if column.signal == trace.clock:
            pulse = f"v-{_HEIGHT}h{step / 2:g}v{_HEIGHT}h{step / 2:g}"
            parts.append(_stroke(f"M{left} {y + _HEIGHT}{pulse * len(rows)}"))
        elif column.width == 1 and all(text in ("0", "1", "x", "z") for _, _, text in runs[index]):
            parts += _wire(runs[index], left, y, step)
        else:
            parts += (_box(run, left, y, step, _FILLS[index % len(_FILLS)]) for run in runs[index])
    title = title or f"{trace.path.name}, {rows[0][0]} to {rows[-1][0]}"
    return svg.document(left + step * len(rows) + 32, bottom + 6, title, parts)


def _runs(texts: list[str]) -> Iterator[Run]:
    start = 0
    for text, group in groupby(texts):
        end = start + len(list(group))
        yield start, end, text
        start = end


def _cycle_width(runs: list[Run], cycles: int) -> int:
    """Room for every value in a short window; a long one is squeezed to fit a screen."""
    needed = (
        (len(text) * CHARACTER_WIDTH + 3 * _SLANT) / (end - start) for start, end, text in runs
    )
    width = min(max(_NARROWEST_CYCLE, *needed), _WIDEST_CYCLE)
    return math.ceil(width if cycles <= _SHORT_WINDOW else min(width, max(_SCREEN / cycles, 4)))


def _stroke(path: str) -> str:
    return element("path", d=path, fill="none", stroke=svg.INK)


def _wire(runs: list[Run], left: int, y: int, step: int) -> Iterator[str]:
    path, joined = "", False
    for start, end, text in runs:
        if text in ("0", "1"):
            level = y + _HEIGHT * (text == "0")
            path += f"V{level}" if joined else f"M{left + start * step} {level}"
            path += f"H{left + end * step}"
        else:
            yield _box((start, end, text), left, y, step, _ALARM)
        joined = text in ("0", "1")
    yield _stroke(path)


def _box(run: Run, left: int, y: int, step: int, fill: str) -> str:
    start, end, text = run
    x, width = left + start * step, (end - start) * step
    slant = min(_SLANT, width // 2)
    flat, half = width - 2 * slant, number(_HEIGHT / 2)
    path = f"M{x} {y + _HEIGHT / 2}l{slant} -{half}h{flat}l{slant} {half}l-{slant} {half}h-{flat}z"
    shown = svg.fitted(text, flat)
    alarming = text in _ALARMING or text.startswith("0b")
    outline = element(
        "path",
        svg.tooltip(text) if shown != text else "",
        d=path,
        fill=_ALARM if alarming else fill,
        stroke=svg.MUTED,
    )
    return outline + svg.text(x + width / 2, y + 14, shown, text_anchor="middle")
