"""A trace: its signals by name, and their values cycle by cycle."""

import difflib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ane_golden import InputError, InputWarning, Numerics
from ane_golden.defaults import CHIP
from ane_waveforms.header import CYCLE_NS, ROOT, TraceHeader
from ane_waveforms.values import ELEMENT_BITS, UNKNOWN, Radix, bit_field, radix_of, same, show
from ane_waveforms.vcd import Changes, Vcd, parse_value

State = dict[str, int]
"""Values by signal name. One with X or Z in it is a `Verbatim`."""

NO_CLOCK = "none"

_CLOCK = re.compile(r"(?:^|[._])(?:a?clk|clock)(?:_i|_in)?$", re.IGNORECASE)
_SELECTOR = re.compile(r"(.+?)(?:\[(\d{1,9})(?::(\d{1,9}))?\])?(?::([a-z]\w*))?", re.DOTALL)


@dataclass(frozen=True)
class Window:
    """Cycles `first` to `last`, both included."""

    first: int = 0
    last: int | None = None

    def __post_init__(self) -> None:
        if self.first < 0 or (self.last is not None and self.last < self.first):
            raise InputError(f"cycles {self.first} to {self.last} are no window: put FIRST first")

    @classmethod
    def parse(cls, text: str) -> "Window":
        if not text or not (match := re.fullmatch(r"([0-9]{0,18})(:([0-9]{0,18}))?", text)):
            raise InputError(f"cycles are FIRST:LAST, FIRST:, :LAST or one number, not {text!r}")
        last = match[3] if match[2] else match[1]
        return cls(int(match[1] or 0), int(last) if last else None)


@dataclass(frozen=True)
class Column:
    """Bits `low` onwards of a signal, read in a radix."""

    title: str
    signal: str
    low: int
    width: int
    radix: Radix
    follows_task: bool = False
    """The accumulator counts ones in an 8-bit task."""
    saturation: str | None = None
    """The signal that says when a sum is infinite, and its bits mean nothing."""
    numerics: Numerics = CHIP

    def text(self, state: State) -> str:
        if self.saturation and state[self.saturation]:
            return show(state[self.saturation], 2, Radix.SATURATION)
        radix = Radix.INT if self.follows_task and state["task.integer"] else self.radix
        return show(
            bit_field(state[self.signal], self.low, self.width), self.width, radix, self.numerics
        )


class Trace:
    """A VCD, plain or gzip, or an FST. Only the header is read until values are asked for.

    `clock` names the clock of another design's trace, or is `none` to make each time a cycle.
    `progress` is told the fraction read.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        clock: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> None:
        self.path = Path(path)
        self._vcd, self._progress = Vcd(self.path), progress
        self.flaws: list[str] = []
        """What reading has so far found lost or damaged. Each is also given as a warning."""
        self.origin = TraceHeader.parse(self._vcd.version)
        prefix = f"{ROOT}." if self.origin else ""
        self._variables = {v.name.removeprefix(prefix): v for v in self._vcd.variables}
        self.widths = {name: variable.width for name, variable in self._variables.items()}
        if not self.widths:
            raise InputError(f"{self.path} declares no signals: check what the simulator dumps")
        self._report_damage()
        self.clock = self._find_clock(None if self.origin else clock)
        self.unit = "cycle" if self.clock else f"time ({self._vcd.timescale or 'steps'})"

    def _find_clock(self, name: str | None) -> str | None:
        if not name:
            clocks = (n for n, width in self.widths.items() if width == 1 and _CLOCK.search(n))
            return min(clocks, key=lambda clock: clock.count("."), default=None)
        if name == NO_CLOCK:
            return None
        if self.widths[clock := self.resolve(name)] > 1:
            raise InputError(f"{clock} has {self.widths[clock]} bits, so it cannot be the clock")
        return clock

    def engine(self) -> TraceHeader:
        if self.origin is None:
            raise InputError(
                f"{self.path} is not a trace of the engine's probes, so it has no tasks. "
                "Its signals can be listed, printed, drawn and compared"
            )
        return self.origin

    @property
    def numerics(self) -> Numerics:
        return self.origin.numerics if self.origin else CHIP

    def radix(self, name: str) -> Radix:
        return radix_of(name, self.numerics) if self.origin else Radix.HEX

    def match(self, pattern: str) -> list[str]:
        """The names that are `pattern`, or else end with it. `*` and `?` are wildcards."""
        pattern = pattern.removeprefix(f"{ROOT}.") if self.origin else pattern
        if pattern in self.widths:
            return [pattern]
        wild = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
        regex = re.compile(rf"(?:.*\.)?{wild}")
        return [name for name in self.widths if regex.fullmatch(name)]

    def search(self, pattern: str) -> list[str]:
        """As `match`, but a pattern without wildcards may be any part of a name."""
        found = self.match(pattern if {"*", "?"} & set(pattern) else f"*{pattern}*")
        if not (found := found or self.match(pattern)):
            raise self._unknown(pattern)
        return found

    def resolve(self, name: str) -> str:
        if not (found := self.match(name)):
            raise self._unknown(name)
        return min(found, key=len)

    def _unknown(self, name: str) -> InputError:
        depth = name.count(".") + 1
        tails = {".".join(n.split(".")[-depth:]): n for n in reversed(self.widths)}
        near = [tails[tail] for tail in difflib.get_close_matches(name, tails, 5, cutoff=0.5)]
        hint = f"the nearest are {', '.join(near)}" if near else "--list '*' shows them all"
        if (
            self.origin
            and not self.match("core*.mac")
            and re.match("core|lane|readout|table", name)
        ):
            hint += ". Cores and lanes are traced with --waves-scope"
        return InputError(f"{self.path} has no signal {name!r}: {hint}")

    def columns(self, selectors: Iterable[str]) -> list[Column]:
        """For each `PATTERN`, with an optional `[ELEMENT]` or `[HIGH:LOW]`, then `:RADIX`."""
        columns = []
        for selector in selectors:
            if not (parts := _SELECTOR.fullmatch(selector)):
                raise self._unknown(selector)
            pattern, index, low, radix = parts.groups()
            # Brackets and colons can also be part of a name.
            if self.match(selector):
                pattern, index, low, radix = selector, None, None, None
            elif radix and self.match(whole := selector.removesuffix(f":{radix}")):
                pattern, index, low = whole, None, None
            if radix and radix not in tuple(Radix):
                raise InputError(f"no radix is called {radix!r}: use {', '.join(Radix)}")
            if not (names := self.match(pattern)):
                raise self._unknown(pattern)
            columns += [self._column(name, index, low, radix) for name in names]
        return columns

    def _column(self, name: str, index: str | None, low: str | None, radix: str | None) -> Column:
        chosen, total = Radix(radix) if radix else self.radix(name), self.widths[name]
        title, start, width = name, 0, total
        if index is not None and low is not None:
            title, start, width = f"{name}[{index}:{low}]", int(low), int(index) - int(low) + 1
            chosen = chosen if radix else Radix.HEX
        elif index is not None:
            width = ELEMENT_BITS.get(chosen, 1)
            title, start = f"{name}[{index}]", int(index) * width
        if width < 1 or start + width > total:
            raise InputError(f"{title} lies outside {name}, which has {total} bits")
        if radix or index is not None or not self.origin:
            return Column(title, name, start, width, chosen, numerics=self.numerics)
        sticks = ".sum" in name and self.numerics.overflow == "infinity"
        saturation = name.replace(".sum", ".saturated") if sticks else None
        in_steps = chosen in (Radix.Q16, Radix.SUM)
        return Column(title, name, start, width, chosen, in_steps, saturation, self.numerics)

    def rows(
        self, columns: Sequence[Column], window: Window | None = None, task: int | None = None
    ) -> Iterator[tuple[int, list[str]]]:
        """Each cycle of a window, of a task or of both, with each column's text."""
        names = {column.signal for column in columns}
        names |= {column.saturation for column in columns if column.saturation}
        if task is not None:
            self.engine()
        if self.origin:
            names |= {"task.integer", "task.number", "task.phase"}
        for cycle, state, _ in self.cycles(names, window):
            if task is not None and state["task.number"] > task:
                return
            if task is None or (state["task.number"] == task and state["task.phase"]):
                yield cycle, [column.text(state) for column in columns]

    def cycles(
        self, names: Iterable[str], window: Window | None = None
    ) -> Iterator[tuple[int, State, list[str]]]:
        """Each cycle, the values that its closing edge sees, and the names written in it.

        The state is one dictionary, updated in place. Without a clock, each time is a cycle.
        """
        window = window or Window()
        state: State = dict.fromkeys(names, UNKNOWN)
        aliases: dict[str, list[str]] = {}
        for name in state:
            aliases.setdefault(self._variables[self.resolve(name)].code, []).append(name)
        widths = {variable.code: variable.width for variable in self._variables.values()}
        written: list[str] = []
        for cycle, changes in self._changes_by_cycle(set(aliases)):
            if self._vcd.damage and not self.flaws:
                self._report_damage()
            if window.last is not None and cycle > window.last:
                return
            for code, text in changes:
                if code not in aliases:
                    continue
                if (value := parse_value(text)) >> widths[code]:
                    self._warn("has values wider than their signals; the extra bits were dropped")
                    value = bit_field(value, 0, widths[code])
                for name in aliases[code]:
                    state[name] = value
                written += aliases[code]
            if cycle >= window.first:
                yield cycle, state, written
            written = []
        self._report_damage()

    def _changes_by_cycle(self, codes: set[str]) -> Iterator[tuple[int, Changes]]:
        if self.origin:
            yield from self._engine_cycles(codes, self.origin)
            return
        if self.clock is None:
            yield from self._vcd.changes(codes, self._progress)
        else:
            yield from self._clocked_cycles(codes, self._variables[self.clock].code)
        if self._vcd.cut_short:
            self._warn("is cut short; it was read as far as it goes")

    def _engine_cycles(self, codes: set[str], origin: TraceHeader) -> Iterator[tuple[int, Changes]]:
        pending: Changes = []
        cycle = 0
        for time, changes in self._vcd.changes(codes, self._progress):
            pending += changes
            # Only the falling edge shows that all of a cycle's values were written.
            if not time % CYCLE_NS:
                continue
            now = time // CYCLE_NS
            # A window that closes and opens again writes every value afresh.
            opens = now > cycle + 1 and (not cycle or codes <= {code for code, _ in pending})
            if now > origin.last_cycle or not (now == cycle + 1 or opens):
                self._warn(f"has lost or repeated cycles after {cycle}; it was read up to there")
                return
            cycle = now
            yield cycle, pending
            pending = []
        if cycle < origin.last_cycle or origin.end == "killed":
            self._warn(f"is cut short after cycle {cycle}; it was read as far as it goes")
        elif origin.end == "limit":
            self._warn(f"reached its size limit at cycle {cycle}; the run went on without it")
        elif self._vcd.cut_short:
            self._warn("ends with a damaged line, which was skipped")

    def _clocked_cycles(self, codes: set[str], clock: str) -> Iterator[tuple[int, Changes]]:
        """Cycle `n` ends at rising edge `n`, counted from 0; the last one ends with the file."""
        pending: dict[str, str] = {}
        level: int = UNKNOWN
        cycle = times = 0
        for _, changes in self._vcd.changes(codes | {clock}, self._progress):
            now = dict(changes)
            before, level = level, parse_value(now[clock]) if clock in now else level
            if level == 1 and same(before, 0):
                yield cycle, list(pending.items())
                cycle, pending = cycle + 1, {}
            times += 1
            pending |= now
        if times > 1 and not cycle:
            self._warn(f"has no rising edge of {self.clock}: give another --clock, or {NO_CLOCK}")
        if times:
            yield cycle, list(pending.items())

    def _report_damage(self) -> None:
        if self._vcd.damage:
            number, line = self._vcd.damage
            first = f"line {number:,}: {line.strip()[:40]!r}"
            self._warn(f"has damaged lines, which were skipped; the first is {first}")

    def _warn(self, what: str) -> None:
        if what not in self.flaws:
            self.flaws.append(what)
            warnings.warn(f"{self.path} {what}", InputWarning, stacklevel=2)
