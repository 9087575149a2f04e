"""The geometry that convolution and pooling share, always as two dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass

from ane_compiler.errors import Refusal
from ane_compiler.graph.nodes import GraphTensor
from ane_compiler.graph.ops import Pads
from ane_compiler.importers.onnx_ops.context import Context


@dataclass(frozen=True)
class SlidingWindow:
    kernel: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    pads: Pads


def as_image(c: Context, x: GraphTensor) -> GraphTensor:
    """NCHW; a 1-D signal becomes one row."""
    if x.rank not in (3, 4):
        raise Refusal(
            f"it slides over {x.rank - 2} dimensions, and a task's window has two",
            "fold depth into the channels or the batch, and use the 2-D operator",
        )
    return c.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def same_padding(
    plane: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    mode: str,
) -> tuple[list[int], list[int]]:
    """What SAME_UPPER or SAME_LOWER puts before and after each axis."""
    axes = zip(plane, kernel, strides, dilations, strict=True)
    totals = [max(0, (n - 1) // s * s + (k - 1) * d + 1 - n) for n, k, s, d in axes]
    before = [(total + (mode == "SAME_LOWER")) // 2 for total in totals]
    return before, [total - first for total, first in zip(totals, before, strict=True)]


def read_window(c: Context, image: GraphTensor, kernel: Sequence[int]) -> SlidingWindow:
    def pair(values: Sequence[int] | None, default: int) -> tuple[int, int]:
        padded = (default, default, *(values or ()))
        return padded[-2], padded[-1]

    size = pair(kernel, 1)
    strides, dilations = pair(c.attribute("strides"), 1), pair(c.attribute("dilations"), 1)
    mode = c.attribute("auto_pad", "NOTSET")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        before, after = same_padding(image.shape[2:], size, strides, dilations, mode)
    else:
        pads = c.attribute("pads", ()) if mode == "NOTSET" else ()
        before, after = list(pair(pads[: len(kernel)], 0)), list(pair(pads[len(kernel) :], 0))
    return SlidingWindow(size, strides, dilations, (before[0], before[1], after[0], after[1]))
