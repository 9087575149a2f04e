"""Where the reference programs are, and the result that each must give."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ane_cosim.corpus.downloads import fetched
from ane_golden import InputError, MismatchError, Program, load_program
from ane_golden.fp16 import Array

SETS = {
    "containers": "containers",
    "programs": "programs",
    "more": "more",
    "m4": "../h16/programs",
}
"""The sets of programs, and their folders from the reference folder."""
_SUFFIXES = (".anec", ".ane", ".hwx")

# Inputs, in the program's order, and the value of every output element. conv, relu, sigmoid, sum
# and gemm were read on an M1 (tinygrad, allbilly); the others follow from their weights.
_CONTAINER_RESULTS: dict[str, tuple[list[object], object]] = {
    "conv": ([[1, 2, 3]], 12),
    "conv_bias": ([[1, 2, 3]], 19),
    "relu": ([[-3, 5]], [0, 5]),
    "sigmoid": ([3], 0.95263671875),
    "sum": ([1, 2], 3),
    "mul": ([3, 2], 6),
    "mul_macos26": ([3, 2], 6),
    "gemm": ([1], 0),
}


def reference_folder() -> Path | None:
    """The M1's reference files, which ANESIM_CORPUS names. The M4's are in `../h16`."""
    name = os.environ.get("ANESIM_CORPUS")
    if name and not Path(name).is_dir():
        raise InputError(f"ANESIM_CORPUS names {name}, which is not a folder: mend or unset it")
    return Path(name) if name else None


def program_files(*sets: str) -> dict[str, Path]:
    """The programs in some of `SETS`, or in all, by names such as `m4/abs.hwx`.

    Downloads in the cache count among the containers.
    """
    folder = reference_folder()
    files: dict[str, Path] = {}
    for name in sets or SETS:
        paths = fetched() if name == "containers" else []
        paths += (
            [p for p in (folder / SETS[name]).glob("*") if p.suffix in _SUFFIXES] if folder else []
        )
        files |= {f"{name}/{path.name}": path for path in sorted(paths, key=lambda p: p.name)}
    return files


@dataclass(frozen=True, eq=False)
class Reference:
    """A program with inputs, and its result: exact in the bits of `mask`, or within `tolerance`."""

    program: Program
    inputs: list[Array]
    expected: Array
    tolerance: Array | None = None
    mask: Array | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        """From the .npz file beside the program; for a container, from what its name says."""
        program = load_program(path)
        shapes = [port.shape for port in program.inputs]
        if path.with_suffix(".npz").exists():
            with np.load(path.with_suffix(".npz")) as data:
                inputs = [data[f"in{index}"] for index in range(len(shapes))]
                if "out0" in data:
                    return cls(program, inputs, data["out0"], mask=data.get("mask"))
                return cls(program, inputs, data["ideal"], data["tolerance"])
        if path.stem == "concat":
            rng = np.random.default_rng(0)
            inputs = [rng.uniform(1, 9, shape).astype(np.float16) for shape in shapes]
            parts = sorted(inputs, key=np.size, reverse=True)
            return cls(program, inputs, np.concatenate([part.ravel() for part in parts]))
        if path.stem not in _CONTAINER_RESULTS:
            raise InputError(f"{path} has no known result: put an .npz file beside it")
        values, expected = _CONTAINER_RESULTS[path.stem]
        inputs = [np.resize(np.array(v), shape) for v, shape in zip(values, shapes, strict=True)]
        return cls(program, inputs, np.resize(np.array(expected), program.outputs[0].shape))

    def check(self, outputs: dict[str, Array]) -> None:
        [result] = outputs.values()
        expected = self.expected.reshape(result.shape)
        if self.tolerance is not None:
            wrong = ~(abs(result.astype(np.float64) - expected) <= self.tolerance)
        else:
            bits = f"<u{result.itemsize}"
            differences = result.view(bits) ^ expected.astype(result.dtype).view(bits)
            wrong = (differences if self.mask is None else differences & self.mask) != 0
        if wrong.any():
            first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            raise MismatchError(
                f"{np.count_nonzero(wrong)} of {wrong.size} elements differ from the reference; "
                f"element {list(first)} is {result[first]}, not {expected[first]}"
            )
