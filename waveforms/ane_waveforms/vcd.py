"""Streams any VCD through vcdvcd, in constant memory.

vcdvcd reads a whole plain file with one change a line, and only calls back. So it is given one
block at a time, tidied where it needs to be, behind a header of just the wanted signals.
"""

import re
import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ane_golden import InputError, LimitError
from ane_waveforms.files import read_blocks
from ane_waveforms.values import Verbatim

MAX_HEADER_BYTES = 256 << 20
MAX_LINE_BYTES = 16 << 20
MAX_WIDTH = 1 << 24

_IRREGULAR_LINE = re.compile(r"\n(?![01xz]\S+\n|#\d{1,38}\n|b\S+ \S+\n|\Z)")
_COMMAND = re.compile(r"(\$\w+)\s(.*?)(?<!\S)\$end(?!\S)", re.DOTALL)
_RANGE = re.compile(r"\[-?\d+:-?\d+\]$")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
_TO_FOUR_STATES = str.maketrans("XZuUwW-lLhH", "xzxxxxx0011")
_TEXT = '"'
"""Marks a real or a string, which both pass through vcdvcd as reals."""

Changes = list[tuple[str, str]]


def _import_vcdvcd() -> Any:
    """Importing it makes a broken pipe fatal to the whole process, so that is undone."""
    before = signal.getsignal(signal.SIGPIPE)
    import vcdvcd

    if signal.getsignal(signal.SIGPIPE) != before:
        signal.signal(signal.SIGPIPE, before)
    return vcdvcd


@dataclass(frozen=True)
class Variable:
    name: str
    width: int
    code: str
    """Aliases share one."""


class Vcd:
    """A file's header. `changes` sets `cut_short` at an untidy end, and `damaged` at a bad line."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.version = self.timescale = ""
        self.variables: list[Variable] = []
        self.cut_short = self.damaged = False
        header = self._read_header()
        self._body_start = len(header)
        self._declare(_CONTROL.sub("?", header.decode(errors="replace")))

    def _read_header(self) -> bytes:
        text = bytearray()
        try:
            for block in read_blocks(self.path):
                searched = max(len(text) - 64, 0)
                text += block
                if b"$" not in text[:4096] or b"\0" in text[:4096]:
                    break
                if end := re.compile(rb"\$enddefinitions\s+\$end").search(text, searched):
                    return bytes(text[: end.end()])
                if len(text) > MAX_HEADER_BYTES:
                    limit = MAX_HEADER_BYTES >> 20
                    raise LimitError(f"{self.path} has a header of over {limit} MiB: dump less")
        except EOFError:
            pass
        raise InputError(f"{self.path} is not a VCD, or ends within its header: no $enddefinitions")

    def _declare(self, header: str) -> None:
        scopes: list[str] = []
        declared: list[Variable] = []
        for command in _COMMAND.finditer(header):
            keyword, words = command[1], command[2].split()
            if keyword == "$scope":
                scopes.append("".join(words[1:]))
            elif keyword == "$upscope":
                del scopes[-1:]
            elif keyword == "$version":
                self.version = " ".join(words)
            elif keyword == "$timescale":
                self.timescale = "".join(words)
            elif keyword == "$var":
                if len(words) < 4 or not re.fullmatch(r"[0-9]{1,8}", words[1]):
                    raise InputError(f"{self.path} has a damaged line: {command[0][:80]!r}")
                if int(words[1]) > MAX_WIDTH:
                    raise LimitError(f"{self.path}: {words[3]} is over {MAX_WIDTH:,} bits wide")
                name = ".".join([*filter(None, scopes), "".join(words[3:])])
                declared.append(Variable(name, max(int(words[1]), 1), words[2]))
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
        header = "".join(f"$var wire 1 {code} s{at} $end\n" for at, code in enumerate(codes))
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
        tidier, rest, skip = _Tidier(), b"", self._body_start
        try:
            for block in read_blocks(self.path, progress):
                block, skip = block[skip:], max(skip - len(block), 0)
                lines, newline, rest = (rest + block).replace(b"\r", b"\n").rpartition(b"\n")
                if len(rest) > MAX_LINE_BYTES:
                    raise LimitError(f"{self.path} has a line of over {MAX_LINE_BYTES >> 20} MiB")
                text = tidier.tidy((lines + newline).decode(errors="replace"))
                self.damaged |= tidier.damaged
                yield text
        except EOFError:
            self.cut_short = True
        if not self.cut_short and self._is_whole(last := rest.decode(errors="replace"), collector):
            yield tidier.tidy(last + "\n")
        else:
            self.cut_short = True
        self.cut_short |= tidier.unfinished or (tidier.damaged and not self.damaged)

    def _is_whole(self, line: str, collector: "_Collector") -> bool:
        """A last line with no end may have lost characters, and so name another time or signal."""
        words = line.split()
        if not words or words[-1] == "$end":
            return True
        if re.fullmatch(r"#[0-9]{1,38}", last := words[-1]):
            return int(last[1:]) > (collector.now or 0)
        code = last if words[1:] and words[-2][0] in "bBrRsS" else last[1:]
        return {v.code for v in self.variables if v.code.startswith(code)} == {code}


class _Tidier:
    """Rewrites what vcdvcd would skip or trip over. Its state carries from block to block."""

    def __init__(self) -> None:
        self._in_comment = False
        self._value: str | None = None
        self.damaged = False

    @property
    def unfinished(self) -> bool:
        return self._in_comment or self._value is not None

    def tidy(self, text: str) -> str:
        text = text.replace("\n\n", "\n").lstrip("\n")
        if not self.unfinished and not _IRREGULAR_LINE.search("\n" + text):
            return text
        return "".join(self._lines(text.split()))

    def _lines(self, tokens: list[str]) -> Iterator[str]:
        for token in tokens:
            first = token[0]
            if self._in_comment:
                self._in_comment = token != "$end"
            elif self._value is not None:
                yield f"{self._value} {token}\n"
                self._value = None
            elif first == "$":
                self._in_comment = not token.startswith(("$dump", "$end"))
            elif first in "bB" and token[1:]:
                self._value = "b" + token[1:]
            elif first in "rRsS":
                self._value = f"r{_TEXT}{_CONTROL.sub('?', token[1:])}"
            elif first == "#" and token[1:].isdecimal() and len(token) < 40:
                yield token + "\n"
            elif (bit := first.translate(_TO_FOUR_STATES)) in "01xz" and token[1:]:
                yield f"{bit}{token[1:]}\n"
            else:
                self.damaged = True


class _Collector:
    """vcdvcd's callbacks. Its `time` reports the time that has just ended, or 0 in a new block."""

    def __init__(self) -> None:
        self.now: int | None = None
        self.changes: Changes = []
        self._finished: list[tuple[int, Changes]] = []
        self._new_block = True

    def value(self, _: object, time: int, value: str, identifier_code: str, **__: object) -> None:
        if not self._new_block and time != self.now:
            self._begin(time)
        self.changes.append((identifier_code, value))

    def time(self, _: object, time: int, __: object) -> None:
        if not self._new_block and time != self.now:
            self._begin(time)
        self._new_block = False

    def _begin(self, time: int) -> None:
        # Values that come before any time are those at time 0.
        if self.now is not None or (self.changes and time):
            self._finished.append((self.now or 0, self.changes))
            self.changes = []
        self.now = time

    def take(self) -> list[tuple[int, Changes]]:
        finished, self._finished, self._new_block = self._finished, [], True
        return finished


def parse_value(text: str) -> int:
    if text[0] == _TEXT:
        return Verbatim(text[1:], is_bits=False)
    if text.strip("01"):
        text = re.sub("[^01z]", "x", text.translate(_TO_FOUR_STATES))
        if text.strip("01"):
            # A shorter vector is filled with its leftmost X or Z, or else with zeros.
            return Verbatim(re.sub(r"^(?:0+(?=[01])|x+(?=x)|z+(?=z))", "", text))
    return int(text, 2)
