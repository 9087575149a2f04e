"""The few SVG elements that the pictures use. All text and attributes are escaped here."""

import html
import math
import re

CHARACTER_WIDTH = 6.7
"""Of the 11-pixel monospace font."""
INK, MUTED, GRID = "#1f2328", "#656d76", "#e4e7eb"
BLUE, ORANGE, GREEN, RED = "#0969da", "#bc4c00", "#1a7f37", "#cf222e"
FONT = "ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"

_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]")


def escape(text: str) -> str:
    return html.escape(_NOT_XML.sub("?", text))


def number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def element(tag: str, children: str = "", **attributes: str | float) -> str:
    """`children` is markup. An underscore in an attribute's name stands for a hyphen."""
    pairs = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(v) if isinstance(v, str) else number(v)}"'
        for name, v in attributes.items()
    )
    return f"<{tag}{pairs}>{children}</{tag}>" if children else f"<{tag}{pairs}/>"


def text(x: float, y: float, words: str, **attributes: str | float) -> str:
    return element("text", escape(words), x=x, y=y, **attributes) if words else ""


def tooltip(words: str) -> str:
    return element("title", escape(words))


def line(x1: float, y1: float, x2: float, y2: float, colour: str = GRID) -> str:
    return element("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour)


def fitted(words: str, width: float) -> str:
    """As much of `words` as fits."""
    room = int(width / CHARACTER_WIDTH + 0.01)
    return words if len(words) <= room else words[: room - 1] + "\u2026" if room > 2 else ""


def ticks(low: float, high: float, most: int) -> list[float]:
    """Round numbers from `low` to `high`."""
    rough = (high - low) / most
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    return [at * step for at in range(math.ceil(low / step), math.floor(high / step) + 1)]


def document(width: float, height: float, title: str, parts: list[str]) -> str:
    """On its own white, so that it reads on a dark page too."""
    width = max(width, 24 + len(title) * CHARACTER_WIDTH * 13 / 11)
    heading = text(12, 22, title, font_size=13, font_weight="bold")
    background = element("rect", width="100%", height="100%", fill="white")
    svg = element(
        "svg",
        "\n".join([tooltip(title), background, heading, *filter(None, parts)]),
        xmlns="http://www.w3.org/2000/svg",
        width=width,
        height=height,
        viewBox=f"0 0 {number(width)} {number(height)}",
        font_family=FONT,
        font_size=11,
        fill=INK,
    )
    return svg + "\n"
