"""A run's tasks, DMA paths and cores against time, as one HTML file."""

from collections.abc import Iterator
from importlib.resources import files
from string import Template

from ane_golden.regmap.phase import Phase
from ane_waveforms.draw import svg
from ane_waveforms.draw.svg import element, escape
from ane_waveforms.summary import DMA_PATHS, STALLS, Summary, TaskSummary

_PHASE_COLOURS = {"FETCH": "#d4a72c", "RUN": svg.GREEN, "SETTLE": "#8250df"}
_OTHER_PHASES = "#afb8c1"
_BAR_HEIGHT = 20
_AXIS_TICKS = 10


def timeline(summary: Summary, title: str) -> str:
    origin, activity = summary.origin, summary.activity
    span = max(summary.last_cycle - summary.first_cycle + 1, 1)
    rows = [
        _row("tasks", "".join(_task_bar(summary, task, span) for task in summary.tasks)),
        _row("phase", _chart("".join(_phases(summary)), span)),
    ]
    groups = {
        svg.BLUE: [f"{path} DMA" for path in DMA_PATHS],
        svg.GREEN: [f"core {core}" for core in range(origin.cores)],
        svg.ORANGE: [f"{stall} stall" for stall in STALLS],
    }
    for colour, names in groups.items():
        for name in names:
            counts = [each[name] for each in activity.bins]
            area = element("path", d=_area(counts, activity.width), fill=colour)
            rows.append(_row(name, _chart(area, span), f"{sum(counts) / span:.0%}"))
    key = [*_PHASE_COLOURS.items(), ("checking and planning", _OTHER_PHASES)]
    page = Template(files(__package__).joinpath("timeline.html").read_text(encoding="utf-8"))
    return page.substitute(
        title=escape(title),
        subtitle=escape(
            f"{origin.cores} x {origin.lanes} on {origin.simulator}; cycles "
            f"{summary.first_cycle:,} to {summary.last_cycle:,}. A bar's height is the busy share "
            f"of {activity.width:,} cycle(s)."
        ),
        first=summary.first_cycle,
        span=span,
        key="".join(f'<i style="background:{colour}"></i>{name.lower()}' for name, colour in key),
        rows="\n".join([_row("cycle", "".join(_axis(summary, span)), kind="axis"), *rows]),
        table="\n".join(_table_row(summary, task) for task in summary.tasks),
    )


def _row(name: str, content: str, share: str = "", kind: str = "track") -> str:
    label = f'<div class="name">{escape(name)}<span>{share}</span></div>'
    return f'<div class="row">{label}<div class="{kind}">{content}</div></div>'


def _axis(summary: Summary, span: int) -> Iterator[str]:
    first = summary.first_cycle
    for tick in svg.ticks(first, first + max(span, _AXIS_TICKS) * 0.96, _AXIS_TICKS):
        yield f'<span style="left:{(tick - first) / span:.4%}">{tick:,.0f}</span>'


def _chart(content: str, span: int) -> str:
    box = f"0 0 {span} {_BAR_HEIGHT}"
    return element("svg", content or " ", viewBox=box, preserveAspectRatio="none")


def _area(counts: list[int], width: int) -> str:
    """Any activity at all is tall enough to see."""
    path, level = [f"M0 {_BAR_HEIGHT}"], 0.0
    for at, count in enumerate([*counts, 0]):
        height = round(max(count / width * _BAR_HEIGHT, 1), 1) if count else 0.0
        if height != level:
            path.append(f"H{at * width}V{svg.number(_BAR_HEIGHT - height)}")
            level = height
    return "".join(path) + "z"


def _phases(summary: Summary) -> Iterator[str]:
    paths: dict[str, list[str]] = {}
    for task in summary.tasks:
        x = task.first_cycle - summary.first_cycle
        for name, cycles in task.phases:
            own = paths.setdefault(_PHASE_COLOURS.get(name, _OTHER_PHASES), [])
            own.append(f"M{x} 0h{cycles}v{_BAR_HEIGHT}H{x}z")
            x += cycles
    return (element("path", d="".join(own), fill=colour) for colour, own in paths.items())


def _task_bar(summary: Summary, task: TaskSummary, span: int) -> str:
    left, width = (task.first_cycle - summary.first_cycle) / span, task.cycles / span
    words = f"{task.number}: {task.description}"
    return element(
        "a",
        escape(words),
        href=f"#task{task.number}",
        class_="fault" if task.fault else "task",
        style=f"left:{left:.5%};width:{width:.5%}",
        title=f"{words}; {task.cycles:,} cycles",
    )


def _table_row(summary: Summary, task: TaskSummary) -> str:
    numbers = (task.first_cycle, task.cycles, task.cycles_in(Phase.RUN), *task.dma_bytes.values())
    cells = [str(task.number), task.description, *(f"{number:,}" for number in numbers)]
    cells += [f"{summary.busy_lanes(task):.1%}", f"{task.saturated:,}"]
    return (
        f'<tr id="task{task.number}">' + "".join(f"<td>{escape(c)}</td>" for c in cells) + "</tr>"
    )
