"""The ports of an emitted module, and the comment that describes them."""

import re
from itertools import takewhile
from typing import NamedTuple

_DECLARATION = re.compile(r"^  (input|output) (?:wire|reg) (?:\[(\d+):0\] )?(\w+)", re.MULTILINE)


class VerilogPort(NamedTuple):
    name: str
    is_input: bool
    width: int


def ports_of(verilog: str) -> list[VerilogPort]:
    """Read from the text, so that a description of the ports cannot drift from them."""
    return [
        VerilogPort(name, direction == "input", int(top or 0) + 1)
        for direction, top, name in _DECLARATION.findall(verilog)
    ]


def description_of(verilog: str) -> str:
    comment = takewhile(lambda line: line.startswith("//"), verilog.splitlines())
    return "\n".join(line[3:] for line in comment)
