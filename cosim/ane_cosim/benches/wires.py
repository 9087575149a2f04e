"""Compares what came out of the hardware with readings from elsewhere."""

from collections.abc import Callable, Sequence

import numpy as np

from ane_cosim.tb.wires import show_half
from ane_golden import MismatchError
from ane_golden.fp16 import Array

__all__ = ["require_equal", "show_half"]


def require_equal(
    hardware: Array,
    golden: Array,
    axes: Sequence[str],
    show: Callable[..., str],
    context: Callable[[tuple[int, ...]], str] = lambda _: "",
    source: str = "golden",
) -> None:
    """Fail with the first element that differs, named by `axes`. `golden` is from `source`."""
    if hardware.shape != golden.shape:
        raise MismatchError(f"the hardware gave {hardware.shape} results, not {golden.shape}")
    wrong = np.argwhere(hardware != golden)
    if len(wrong):
        at = tuple(wrong[0].tolist())
        place = ", ".join(f"{axis} {index}" for axis, index in zip(axes, at, strict=True))
        raise MismatchError(
            f"{place}{context(at)}: hardware {show(hardware[at].item())}, "
            f"{source} {show(golden[at].item())}; {len(wrong)} of {golden.size} differ"
        )
