"""Turns a block's docstring into a comment for someone who has only the Verilog."""

import inspect
import re
import sys
import textwrap
from collections.abc import Mapping
from enum import Enum
from functools import reduce

from amaranth.hdl import Shape

from ane_hdl.lib.block import Block

_COLUMNS = 100
_NAME = re.compile(r"`(?P<quoted>[A-Za-z_][\w.]*)`|\b(?P<bare>(?:[a-z_]+\.)?[A-Z][A-Z0-9_]+)\b")
_PORT_ENTRY = re.compile(r"([a-z]\w*(?:, [a-z]\w*)*): ")


def comment_for(block: Block, modules: Mapping[str, str]) -> str:
    """Constants and sizes become numbers, and the classes in `modules` become those modules.

    In a list of `port, port: meaning`, the ports that are absent or have no bits are left out.
    """
    ports = {
        path[0]
        for path, member, _ in block.signature.flatten(block)
        if Shape.cast(member.shape).width
    }

    def resolved(match: re.Match[str]) -> str:
        name = match["quoted"] or match["bare"]
        if name in modules:
            return f"`{modules[name]}`"
        value = None if name in ports else _value_of(name, block)
        is_number = isinstance(value, int) and not isinstance(value, bool | Enum)
        return str(value) if is_number else match[0]

    paragraphs = inspect.cleandoc(type(block).__doc__ or "").split("\n\n")
    text = "\n\n".join(_existing_ports(paragraph, ports) for paragraph in paragraphs)
    lines = (
        piece
        for line in _NAME.sub(resolved, text).splitlines()
        for piece in textwrap.wrap(line, _COLUMNS) or [""]
    )
    return "".join(f"// {line}".rstrip() + "\n" for line in lines)


def _value_of(name: str, block: Block) -> object:
    first, *rest = name.split(".")
    start = getattr(block, first, getattr(sys.modules[type(block).__module__], first, None))
    return reduce(lambda owner, attribute: getattr(owner, attribute, None), rest, start)


def _existing_ports(paragraph: str, ports: set[str]) -> str:
    entries = re.split(r"\n(?! )", paragraph)  # an indented line continues its entry
    listed = [m[1].split(", ") if (m := _PORT_ENTRY.match(entry)) else [] for entry in entries]
    if not any(ports.intersection(names) for names in listed):
        return paragraph
    kept = []
    for entry, names in zip(entries, listed, strict=True):
        present = [name for name in names if name in ports]
        if present or not names:
            kept.append(entry.replace(", ".join(names), ", ".join(present), 1))
    return "\n".join(kept)
