"""Streams any VCD through vcdvcd, in constant memory.

vcdvcd reads a whole plain file with one change a line, and only calls back. So it is given one
block at a time, tidied where it needs to be, behind a header of just the wanted signals.
"""

import re
import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, cast

from ane_golden import InputError, LimitError
from ane_waveforms.files import read_blocks
from ane_waveforms.values import Verbatim
from ane_waveforms.vcd_lines import CONTROL, LOST_TIME, TEXT, TIME, Tidier

MAX_HEADER_BYTES = 256 << 20
MAX_LINE_BYTES = 16 << 20
MAX_WIDTH = 1 << 24

# A declaration that has lost its `$end` stops where the next one starts.
_COMMAND = re.compile(
    r"(\$\w+)(?=\s)(.*?)(?:(?<!\S)(\$end)(?!\S)|\n(?=\s*\$(?:var|scope|upscope|enddefinitions)\s))",
    re.DOTALL,
)
_RANGE = re.compile(r"\[-?\d+:-?\d+\]$")

Changes = list[tuple[str, str]]


def _import_vcdvcd() -> Any:
    """Importing it makes a broken pipe fatal to the whole process, so that is undone."""
    before = signal.getsignal(signal.SIGPIPE)
    import vcdvcd

    if signal.getsignal(signal.SIGPIPE) != before:
        signal.signal(signal.SIGPIPE, before)
    return vcdvcd


@dataclass(frozen=True)
class VcdVariable:
    name: str
    width: int
    code: str
    """Aliases share one."""


class Vcd:
    """A file's header. `changes` sets `cut_short` at an untidy end.

    `damage` is the number and the text of the first line so far that could not be read.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = self.timescale = ""
        self.variables: list[VcdVariable] = []
        self.cut_short = False
        self.damage: tuple[int, str] | None = None
        self._widths: dict[str, int] = {}
        header = self._read_header()
        self._body_start = len(header)
        text = CONTROL.sub("?", _lines(header))
        self._header_lines = text.count("\n")
        self._declare(text)

    def _read_header(self) -> bytes:
        text = bytearray()
        try:
            for block in read_blocks(self.path):
                searched = max(len(text) - 64, 0)
                text += block
                if end := re.compile(rb"\$enddefinitions\s+\$end").search(text, searched):
                    return bytes(text[: end.end()])
                if len(text) >= 4096 and (b"$" not in text[:4096] or b"\0" in text[:4096]):
                    break
                if len(text) > MAX_HEADER_BYTES:
                    limit = MAX_HEADER_BYTES >> 20
                    raise LimitError(f"{self.path} has a header of over {limit} MiB: dump less")
        except EOFError:
            pass
        raise InputError(f"{self.path} is not a VCD, or ends within its header: no $enddefinitions")

    def _declare(self, header: str) -> None:
        scopes: list[str] = []
        declared: list[VcdVariable] = []
        in_comment = False
        for command in _COMMAND.finditer(header):
            keyword, words = command[1], command[2].split()
            if in_comment or keyword == "$comment":
                in_comment = not command[3]
            elif keyword == "$scope":
                scopes.append("".join(words[1:]))
            elif keyword == "$upscope":
                del scopes[-1:]
            elif keyword == "$version":
                self.version = " ".join(words)
            elif keyword == "$timescale":
                self.timescale = "".join(words)
            elif keyword == "$var":
                if not command[3] or len(words) < 4 or not re.fullmatch(r"[0-9]{1,8}", words[1]):
                    if not self.damage:
                        self.damage = header.count("\n", 0, command.start()) + 1, command[0]
                    continue
                if int(words[1]) > MAX_WIDTH:
                    raise LimitError(f"{self.path}: {words[3]} is over {MAX_WIDTH:,} bits wide")
                name = ".".join([*filter(None, scopes), "".join(words[3:])])
                declared.append(VcdVariable(name, max(int(words[1]), 1), words[2]))
                self._widths[words[2]] = int(words[1])
        # Slices of one bus keep their ranges, which are all that tells them apart.
        slices = Counter(_RANGE.sub("", name) for name in {v.name for v in declared})
        for variable in declared:
            bare = _RANGE.sub("", variable.name)
            self.variables.append(variable if slices[bare] > 1 else replace(variable, name=bare))

    def changes(
        self, codes: Collection[str], progress: Callable[[float], None] | None = None
    ) -> Iterator[tuple[int, Changes]]:
        """Each time in the file, with the codes that change at it and their values' text."""
        vcdvcd = _import_vcdvcd()
        wanted = enumerate([TIME, *codes])
        header = "".join(f"$var wire 1 {code} s{at} $end\n" for at, code in wanted)
        collector = _Collector()
        for text in self._blocks(progress, collector):
            vcdvcd.VCDVCD(vcd_string=header + text, store_tvs=False, callbacks=collector)
            yield from collector.take()
        if collector.now is not None:
            yield collector.now, collector.changes

    def _blocks(
        self, progress: Callable[[float], None] | None, collector: "_Collector"
    ) -> Iterator[str]:
        """Whole lines of the body, each a time or one change."""
        tidier, rest, skip = Tidier(self._widths, self._header_lines), b"", self._body_start
        try:
            for block in read_blocks(self.path, progress):
                block, skip = rest + block[skip:], max(skip - len(block), 0)
                end = max(block.rfind(b"\n"), block.rfind(b"\r", 0, -1)) + 1
                if len(rest := block[end:]) > MAX_LINE_BYTES:
                    raise LimitError(f"{self.path} has a line of over {MAX_LINE_BYTES >> 20} MiB")
                text = tidier.tidy(_lines(block[:end]))
                self.damage = self.damage or tidier.damage
                yield text
        except EOFError:
            self.cut_short = True
        last = _lines(rest)
        if not self.cut_short and (last.endswith("\n") or self._is_whole(last, collector)):
            yield tidier.tidy(last + "\n")
        else:
            self.cut_short = True
        self.cut_short |= tidier.unfinished
        self.damage = self.damage or tidier.damage

    def _is_whole(self, line: str, collector: "_Collector") -> bool:
        """A last line with no end may have lost characters, and so name another time or signal."""
        words = line.split()
        if not words or words[-1] == "$end":
            return True
        if re.fullmatch(r"#[0-9]{1,38}(\.[0-9]*)?", last := words[-1]):
            return _time(last[1:]) > (collector.now or 0)
        code = last if words[1:] and words[-2][0] in "bBrRsS" else last[1:]
        return {v.code for v in self.variables if v.code.startswith(code)} == {code}


def _lines(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n")


def _time(text: str) -> int:
    """One with a fraction stays a float, which serves to order and to print it."""
    if text.isdecimal():
        return int(text)
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else cast(int, float(exact))


class _Collector:
    """vcdvcd's callbacks."""

    def __init__(self) -> None:
        self.now: int | None = None
        self.changes: Changes = []
        self._finished: list[tuple[int, Changes]] = []

    def value(self, _: object, time: int, value: str, identifier_code: str, **__: object) -> None:
        if identifier_code != TIME:
            self.changes.append((identifier_code, value))
        elif value == LOST_TIME:
            self._begin(self.now or 0)
        elif (time := _time(value)) != self.now:
            self._begin(time)

    def time(self, *_: object) -> None:
        """Called at the end of each block, which tells nothing."""

    def _begin(self, time: int) -> None:
        # Values that come before any time are those at time 0.
        if self.now is not None or (self.changes and time):
            self._finished.append((self.now or 0, self.changes))
            self.changes = []
        self.now = time

    def take(self) -> list[tuple[int, Changes]]:
        finished, self._finished = self._finished, []
        return finished


def parse_value(text: str) -> int:
    if text[0] == TEXT:
        return Verbatim(text[1:], is_bits=False)
    if text.strip("01"):
        # A shorter vector is filled with its leftmost X or Z, or else with zeros.
        return Verbatim(re.sub(r"^(?:0+(?=[01])|x+(?=x)|z+(?=z))", "", text))
    return int(text, 2)
