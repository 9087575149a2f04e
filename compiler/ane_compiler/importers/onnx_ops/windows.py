"""The geometry that convolution and pooling share, always as two dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass

from ane_compiler.errors import Refusal
from ane_compiler.graph.nodes import Tensor
from ane_compiler.graph.ops import Pads
from ane_compiler.importers.onnx_ops.context import Context


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, int]
    strides: tuple[int, int]
    dilations: tuple[int, int]
    pads: Pads


def as_image(c: Context, x: Tensor) -> Tensor:
    """NCHW; a 1-D signal becomes one row."""
    if x.rank not in (3, 4):
        raise Refusal(
            f"it slides over {x.rank - 2} dimensions, and a task's window has two",
            "fold depth into the channels or the batch, and use the 2-D operator",
        )
    return c.reshape(x, (*x.shape[:2], 1, x.shape[2])) if x.rank == 3 else x


def read_window(c: Context, image: Tensor, kernel: Sequence[int]) -> Window:
    def pair(values: Sequence[int] | None, default: int) -> tuple[int, int]:
        padded = (default, default, *(values or ()))
        return padded[-2], padded[-1]

    size = pair(kernel, 1)
    strides, dilations = pair(c.attribute("strides"), 1), pair(c.attribute("dilations"), 1)
    mode = c.attribute("auto_pad", "NOTSET")
    pads = c.attribute("pads", ()) if mode == "NOTSET" else ()
    before, after = list(pair(pads[: len(kernel)], 0)), list(pair(pads[len(kernel) :], 0))
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        for i, length in enumerate(image.shape[2:]):
            span = (size[i] - 1) * dilations[i] + 1
            total = max(0, (length - 1) // strides[i] * strides[i] + span - length)
            before[i] = (total + (mode == "SAME_LOWER")) // 2
            after[i] = total - before[i]
    return Window(size, strides, dilations, (before[0], before[1], after[0], after[1]))
