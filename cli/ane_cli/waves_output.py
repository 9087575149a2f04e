"""What `anesim waves` prints. Each function returns the printing, to be done later."""

import json
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ane_cli.terminal import new_table, print_table
from ane_golden import InputError
from ane_golden.regmap.phase import Phase
from ane_waveforms import Comparison, Derivation, Summary, Trace, Verdict, Window
from ane_waveforms.findings import CheckedStep, Reading
from ane_waveforms.trace import Column

Report = Callable[[], None]

_SHOWN = 10
_MEASURED_ROWS = 1000
_MOST_TABLE_ROWS = 500
"""Past this, rich is too slow, and the columns are lined up by hand."""
_TERM_COLUMNS = ("activation", "weight", "product", "sum")


def _json(report: dict[str, Any]) -> Report:
    return partial(print, json.dumps({"version": 1} | report))


def _print_rows(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Streams, in columns as wide as the first rows need. `titles` are as for `new_table`."""
    rest = iter(rows)
    head = [[title.rstrip(">") for title in titles], *islice(rest, _MEASURED_ROWS)]
    widths = [max(map(len, column)) for column in zip(*head, strict=True)]
    aligners = [str.rjust if title.endswith(">") else str.ljust for title in titles]
    for row in chain(head, rest):
        cells = zip(aligners, row, widths, strict=True)
        print("  ".join(align(cell, width) for align, cell, width in cells).rstrip())


def _print_table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if len(rows) > _MOST_TABLE_ROWS:
        _print_rows(titles, rows)
        return
    table = new_table(*titles)
    for row in rows:
        table.add_row(*row)
    print_table(table)


def written(paths: Sequence[Path], as_json: bool) -> Report:
    names = [str(path) for path in paths]
    return _json({"written": names}) if as_json else partial(print, f"Wrote {', '.join(names)}")


def signals(trace: Trace, names: Sequence[str], as_json: bool) -> Report:
    found = [{"name": n, "width": trace.widths[n], "radix": trace.radix(n)} for n in names]
    if as_json:
        return _json({"signals": found})
    cells = ([str(value) for value in signal.values()] for signal in found)
    return partial(_print_rows, ["signal", "bits>", "radix"], cells)


def rows(
    trace: Trace, columns: Sequence[Column], window: Window | None, task: int | None, as_json: bool
) -> Report:
    titles, rest = [column.title for column in columns], trace.rows(columns, window, task)
    if (first := next(rest, None)) is None:
        raise InputError(f"{trace.path} has no cycle in that window")
    every = chain([first], rest)

    def stream_json() -> None:
        head = json.dumps({"version": 1, "unit": trace.unit, "signals": titles})
        print(head.removesuffix("}"), end=', "rows": [')
        for at, (cycle, texts) in enumerate(every):
            print(", " * bool(at) + json.dumps([cycle, *texts]), end="")
        print("]}")

    cells = ([str(cycle), *texts] for cycle, texts in every)
    headings = [f"{title}>" for title in (trace.unit, *titles)]
    return stream_json if as_json else partial(_print_rows, headings, cells)


def foreign(trace: Trace, as_json: bool) -> Report:
    last = max((cycle for cycle, _, _ in trace.cycles([])), default=None)
    if as_json:
        return _json({"signals": len(trace.widths), "clock": trace.clock, "last_cycle": last})
    length = "no values" if last is None else f"up to {trace.unit} {last:,}"
    return partial(
        print,
        f"{trace.path}: {len(trace.widths):,} signals, {length}; clock: {trace.clock or 'none'}\n"
        "It is not a trace of the engine's probes, so it has no tasks. Try --list '*' and --show.",
    )


def summary(trace: Trace, run: Summary, as_json: bool, *, fields: bool) -> Report:
    return _json(run.as_json()) if as_json else partial(_print_summary, trace, run, fields)


def _print_summary(trace: Trace, run: Summary, fields: bool) -> None:
    origin, table = run.origin, []
    span = (
        f"cycles {run.first_cycle:,} to {run.last_cycle:,}" if run.last_cycle > 0 else "no cycles"
    )
    print(
        f"{trace.path}: {origin.cores} x {origin.lanes} on {origin.simulator}, "
        f"{len(trace.widths):,} signals, {span}\n"
    )
    for task in run.tasks:
        fetch, working, settle = map(task.cycles_in, (Phase.FETCH, Phase.RUN, Phase.SETTLE))
        plan = task.cycles - fetch - working - settle
        counts = (task.first_cycle, task.cycles, fetch, plan, working, settle)
        description = task.description + ("" if task.whole else " (in part)")
        shares = f"{run.busy_lanes(task):.1%}", f"{task.saturated:,}"
        table.append([str(task.number), description, *(f"{n:,}" for n in counts), *shares])
    titles = ("Starts>", "Cycles>", "Fetch>", "Plan>", "Run>", "Settle>", "Busy>", "Saturated>")
    _print_table(["Task>", "Descriptor", *titles], table)
    cycles, macs = sum(task.cycles for task in run.tasks), sum(task.macs for task in run.tasks)
    print(
        f"\n{len(run.tasks):,} task(s), {cycles:,} cycles, {macs:,} MACs; lanes "
        f"{macs / max(cycles * origin.cores * origin.lanes, 1):.1%} busy"
    )
    for event in run.saturations[:_SHOWN]:
        print(f"Saturation: cycle {event.cycle}, task {event.task}, {event.signal} = {event.value}")
    if run.saturation_count > _SHOWN:
        print(f"... and {run.saturation_count - _SHOWN:,} more")
    for task in run.tasks if fields else []:
        in_use = task.descriptor.nonzero_fields() if task.descriptor else {}
        print(f"Stalled cycles: {', '.join(f'{n} {v:,}' for n, v in task.stalls.items())}")
        print(f"DMA bytes: {', '.join(f'{n} {v:,}' for n, v in task.dma_bytes.items())}")
        words = " ".join(f"{name}={value}".replace(" ", "") for name, value in in_use.items())
        print(textwrap.fill(f"Fields that are not 0: {words}", 100, subsequent_indent="  "))


def verdict(trace: Trace, found: Verdict, as_json: bool) -> Report:
    if as_json:
        return _json({"match": found.match} | asdict(found))
    if difference := found.difference:
        hint = ""
        if difference.unit is None and difference.lane is not None:
            scope = f"core{difference.core or 0}.lane{difference.lane}"
            hint = f"\nTo find the unit at fault, trace the whole task with --waves-scope {scope}"
        return partial(print, f"{difference}{hint}")
    counts = ", ".join(f"{what} {count:,}" for what, count in found.compared.items() if count)
    if found.flaws:
        text = f"{trace.path} cannot be checked whole: it {found.flaws[0]}.\nNothing differs in"
        return partial(print, f"{text} the part that was read. Compared: {counts}")
    rest = "" if found.unfinished is None else f"\nIt ends before task {found.unfinished} does"
    return partial(print, f"{trace.path} matches the golden model. Compared: {counts}{rest}")


def derivation(told: Derivation, as_json: bool) -> Report:
    if as_json:
        saturation = told.saturation and told.saturation.readings["sum"].cycle
        return _json({"match": not told.differs, "saturation_cycle": saturation} | asdict(told))
    return partial(_print_derivation, told)


def _print_derivation(told: Derivation) -> None:
    where = "" if told.core is None else f", on core {told.core}, lane {told.lane}"
    print(f"Task {told.task} ({told.description}), element {list(told.element)}{where}\n")
    if told.terms:
        _print_terms(told)
        print()
    rows = [_step_row(step) for step in told.steps]
    _print_rows(["cycle>", "step", "from", "signal", "hardware>", "golden>", ""], rows)
    operands = [*(term.operand for term in told.terms), *told.steps]
    wrong = [step for step in operands if step and step.origin]
    for step in wrong[:_SHOWN]:
        print("\n" + textwrap.fill(f"{step.what}: {step.origin}.", 100, subsequent_indent="  "))
    if len(wrong) > _SHOWN:
        print(f"\n... and {len(wrong) - _SHOWN:,} more wrong operands, which --json has")
    if told.scope:
        print(f"\nNot all of its operands are in this trace. Add --waves-scope {told.scope}")


def _step_row(step: CheckedStep) -> list[str]:
    if (reading := step.reading) is None:
        return ["", step.what, step.address, "", "", step.golden, ""]
    values = reading.signal, reading.hardware, step.golden
    return [str(reading.cycle), step.what, step.address, *values, "DIFFERS" * step.differs]


def _print_terms(told: Derivation) -> None:
    table, saturation = [], told.saturation
    for term in told.terms:
        readings, operand = term.readings, term.operand
        notes = [f"saturates in cycle {readings['sum'].cycle}"] if term is saturation else []
        notes += [
            _objection(name, reading) for name, reading in readings.items() if reading.differs
        ]
        hardware = [readings[name].hardware if name in readings else "" for name in _TERM_COLUMNS]
        golden = [readings[name].golden if name in readings else "" for name in _TERM_COLUMNS[2:]]
        cycle = min(reading.cycle for reading in readings.values())
        source = (operand.address or operand.what) if operand else ""
        table.append([str(cycle), term.label, source, *hardware, *golden, "; ".join(notes)])
    titles = ["cycle>", "term", "from", *(f"{name}>" for name in _TERM_COLUMNS)]
    _print_rows([*titles, "golden product>", "golden sum>", ""], table)


def _objection(name: str, reading: Reading) -> str:
    return f"{name} DIFFERS" + (f" from {reading.golden}" if name in _TERM_COLUMNS[:2] else "")


def comparison(a: Trace, b: Trace, compared: Comparison, as_json: bool) -> Report:
    if as_json:
        return _json({"match": compared.equal} | asdict(compared))
    return partial(_print_comparison, a, b, compared)


def _print_comparison(a: Trace, b: Trace, compared: Comparison) -> None:
    count, extent = len(compared.divergences), f"over {compared.cycles:,} cycles"
    if count:
        print(f"{count:,} of {compared.signals:,} signals differ {extent}. The first to do so:\n")
        table = [
            [" / ".join(map(str, dict.fromkeys(each.cycles))), each.signal, *each.values]
            for each in compared.divergences[:_SHOWN]
        ]
        _print_rows([f"{a.unit}>", "signal", f"{a.path}>", f"{b.path}>"], table)
    else:
        print(f"All {compared.signals:,} common signals are the same {extent}")
    if compared.longer:
        print(f"{compared.longer} goes on after the other trace has ended")
