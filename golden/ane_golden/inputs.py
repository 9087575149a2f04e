"""Users' arrays and .npy files, converted to what a program's ports store."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ane_golden.errors import InputError
from ane_golden.fp16 import Array
from ane_golden.limits import MAX_ELEMENTS, check_limit
from ane_golden.program import Port, Program

Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike]
_MAPPED_BYTES = 16 << 20


class InputWarning(UserWarning):
    """An input was usable, but converting it lost more than precision."""


def load_array(path: str | os.PathLike[str]) -> Array:
    """Read a .npy file, never loading a pickle or trusting the header for a size."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise InputError(f"{path} is not a regular file; name a .npy file")
        with Path(path).open("rb") as file:
            magic = file.read(len(np.lib.format.MAGIC_PREFIX))
        if magic != np.lib.format.MAGIC_PREFIX:
            kind = "an archive" if magic.startswith(b"PK") else "not a .npy file"
            raise InputError(f"{path} is {kind}; save one array with numpy.save")
        mapped = np.load(path, mmap_mode="c", allow_pickle=False)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except InputError:
        raise
    except Exception as error:  # numpy's header parser raises many kinds
        raise InputError(
            f"{path} is truncated, damaged or holds pickled objects; "
            "save an array of numbers with numpy.save"
        ) from error
    check_limit(f"elements in {path}", mapped.size, MAX_ELEMENTS)
    # A large one stays mapped, so that a wrong shape is refused before any of it is read.
    return np.array(mapped, copy=mapped.nbytes < _MAPPED_BYTES or None)


def convert_input(port: Port, values: ArrayLike) -> Array:
    """The array in the port's type and NCHW shape."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"input {port.name!r} is not a rectangular array") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {port.name!r} has type {array.dtype}; give floats or integers")
    if _trimmed(array.shape) not in (_trimmed(port.shape), _trimmed(port.tensor.shape)):
        raise InputError(f"input {port.name!r} has shape {array.shape}; it needs {port.shape}")

    return narrowed(port.name, array, port.tensor.dtype).reshape(port.tensor.shape)


def narrowed(name: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """An input in `dtype`, with a warning if that loses more than precision."""
    if dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            converted = array.astype(dtype)
        lost = np.count_nonzero(np.isinf(converted) & np.isfinite(array))
        largest = f"FP{8 * dtype.itemsize} (largest {float(np.finfo(dtype).max):g})"
        outcome = f"overflow {largest} and became infinite"
    else:
        if np.isnan(array).any():
            raise InputError(f"input {name!r} holds NaN, which {dtype} cannot store")
        whole, limits = np.rint(array.astype(np.float64)), np.iinfo(dtype)
        converted = np.clip(whole, limits.min, limits.max).astype(dtype)
        lost = np.count_nonzero(converted != array)
        outcome = f"are not {dtype} values and were rounded or clamped"
    if lost:
        warnings.warn(f"{lost} value(s) of input {name!r} {outcome}", InputWarning, 3)
    return converted


def bind_inputs(program: Program, inputs: Inputs) -> dict[str, Array]:
    """Match arrays, named or in the program's order, to its inputs, and convert them."""
    names = [port.name for port in program.inputs]
    expected = ", ".join(f"{p.name} {p.shape}" for p in program.inputs) or "none"
    if isinstance(inputs, np.ndarray):
        inputs = [inputs]
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(names):
            raise InputError(f"got {len(inputs)} input(s); the program's inputs are: {expected}")
        inputs = dict(zip(names, inputs, strict=True))
    for name in [*inputs, *names]:
        if name not in inputs or name not in names:
            problem = "missing" if name in names else "unknown"
            raise InputError(f"input {name!r} is {problem}; the program's inputs are: {expected}")
    return {port.name: convert_input(port, inputs[port.name]) for port in program.inputs}


def _trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
    while shape and shape[0] == 1:
        shape = shape[1:]
    return shape
