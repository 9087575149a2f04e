"""Turns a VCD's body, however a tool spelt it, into one plain time or value change a line."""

import re
from collections.abc import Iterator, Mapping

TEXT = '"'
"""Marks a real or a string, which both pass through vcdvcd as reals."""
TIME = "\x01"
"""Times pass through it as values of this code, because it takes only whole ones."""
LOST_TIME = "?"
CONTROL = re.compile(r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
TO_FOUR_STATES = str.maketrans("XZuUwW-lLhH", "xzxxxxx0011")

_PLAIN_LINE = re.compile(r"^(?:(?:[01xz]|b[01xz]+ )(\S+)|#[0-9]{1,38})\n", re.MULTILINE)
_WHOLE_TIME = re.compile(r"\n#([0-9]+)(?=\n)")
_TIME = re.compile(r"#([0-9]{1,38}(?:\.[0-9]{0,38})?(?:[eE][-+]?[0-9]{1,2})?)")
_BITS = re.compile(r"[bB](?:0[bB])?([-01xXzZuUwWlLhH]*)")
_BIT = re.compile(r"[-01xXzZuUwWlLhH]")
_REAL = re.compile(r"[rR]([-+]?(?:[0-9.]+(?:e[-+]?[0-9]+)?|inf|infinity|nan))", re.IGNORECASE)
_MARKERS = ("$dumpvars", "$dumpall", "$dumpon", "$dumpoff", "$end")
_SECTIONS = ("$comment", "$date", "$version", "$timescale", "$timezero", "$attrbegin", "$attrend")


class Tidier:
    """Takes whole lines, a block at a time. `widths` are by identifier code, and may be 0.

    A line is read up to its first word that makes no sense, and the next line starts afresh.
    """

    def __init__(self, widths: Mapping[str, int], lines_before: int) -> None:
        self._widths, self._codes, self._number = widths, {"", *widths}, lines_before
        self._in_section = False
        self._waiting: tuple[str, int, str] | None = None
        """A value whose code may be on the next line, with its own line's number and text."""
        self.damage: tuple[int, str] | None = None
        """The number and the text of the first line that could not be read."""

    @property
    def unfinished(self) -> bool:
        return self._in_section or self._waiting is not None

    def tidy(self, text: str) -> str:
        packed = text.replace("\n\n", "\n").lstrip("\n")
        codes = _PLAIN_LINE.findall(packed)
        if self.unfinished or len(codes) != packed.count("\n") or not self._codes >= set(codes):
            return "".join(self._lines(text))
        self._number += text.count("\n")
        return _WHOLE_TIME.sub(rf"\nr\1 {TIME}", "\n" + packed)

    def _lines(self, text: str) -> Iterator[str]:
        for line in text.split("\n")[:-1]:
            self._number += 1
            words = line.split()
            if words and self._waiting:
                (value, number, earlier), self._waiting = self._waiting, None
                # `1!` or `#5` may be some signal's code, but is first of all a line of its own.
                if not self._stands_alone(words[0]) and (change := self._change(value, words[0])):
                    yield change
                    del words[0]
                else:
                    self.damage = self.damage or (number, earlier)
            yield from self._words(iter(words), line)

    def _stands_alone(self, word: str) -> bool:
        return bool(_TIME.fullmatch(word) or self._scalar(word))

    def _words(self, words: Iterator[str], line: str) -> Iterator[str]:
        for word in words:
            change: str | None = ""
            if self._in_section or word in _SECTIONS:
                self._in_section = word != "$end"
            elif time := _TIME.fullmatch(word):
                change = f"r{time[1]} {TIME}\n"
            elif word[0] in "bBrRsS":
                if (code := next(words, None)) is None:
                    self._waiting = word, self._number, line
                else:
                    change = self._change(word, code)
            elif word not in _MARKERS:
                change = self._scalar(word)
            if change is None:
                self.damage = self.damage or (self._number, line)
                if word[0] == "#":
                    # Or what follows would overwrite the values of the time before.
                    yield f"r{LOST_TIME} {TIME}\n"
                return
            yield change

    def _scalar(self, word: str) -> str | None:
        if _BIT.match(word) and word[1:] in self._widths:
            return f"{word[0].translate(TO_FOUR_STATES)}{word[1:]}\n"
        return None

    def _change(self, value: str, code: str) -> str | None:
        if code not in self._widths:
            return None
        if bits := _BITS.fullmatch(value):
            digits = bits[1].translate(TO_FOUR_STATES)
            return f"b{digits or 0} {code}\n" if digits or not self._widths[code] else None
        if value[0] in "sS" or _REAL.fullmatch(value):
            return f"r{TEXT}{CONTROL.sub('?', value[1:])} {code}\n"
        return None
