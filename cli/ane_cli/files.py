"""The files that commands name: input arrays, and outputs that must be safe to write."""

import contextlib
import os
import stat
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from ane_golden import InputError, atomic_path, load_array
from ane_golden.fp16 import Array

InputFiles = Annotated[
    list[str] | None,
    typer.Option("--input", "-i", metavar="[NAME=]IN.npy", help="In order, or by name."),
]
OutputFile = Annotated[
    Path, typer.Option("--output", "-o", metavar="OUT.npz", help="Gets the outputs, by name.")
]


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Load `NAME=FILE` arguments by name; the others fill the remaining `names` in order."""
    files: dict[str, str] = {}
    unnamed = []
    for argument in arguments:
        # Names and paths can both hold "=".
        name = max((n for n in names if argument.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in argument and not os.path.lexists(argument):
            name = argument.partition("=")[0]
        if name is None:
            unnamed.append(argument)
        elif name in files:
            raise InputError(f"input {name!r} is given twice")
        else:
            files[name] = argument[len(name) + 1 :]
    remaining = [name for name in names if name not in files]
    if len(unnamed) > len(remaining):
        expected = ", ".join(names) or "none"
        raise InputError(f"got {len(arguments)} input(s); the program's inputs are: {expected}")
    files |= dict(zip(remaining, unnamed, strict=False))
    return {name: load_array(_expanded(file)) for name, file in files.items()}


def input_paths(arguments: Sequence[str] | None) -> list[Path]:
    """The files that `[NAME=]FILE` arguments could mean, before the names are known."""
    paths = []
    for argument in arguments or ():
        parts = argument.split("=")
        paths += [_expanded("=".join(parts[start:])) for start in range(len(parts))]
    return [path for path in paths if os.path.lexists(path)]


def _expanded(file: str) -> Path:
    """A shell leaves the `~` of `NAME=~/FILE` alone. pathlib would raise for an unknown user."""
    return Path(os.path.expanduser(file))  # noqa: PTH111


def check_writable(paths: Sequence[Path | None], *, reading: Sequence[Path] = ()) -> None:
    """Refuse now what would otherwise fail, or destroy a file, after a long simulation."""
    taken = set(map(os.path.realpath, reading))
    for path in filter(None, paths):
        if (target := os.path.realpath(path)) in taken:
            raise InputError(f"{path} is named twice: give each file a path of its own")
        taken.add(target)
        try:
            _check_target(path)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None


def check_outside(paths: Sequence[Path | None], model_files: Sequence[Path]) -> None:
    """Refuse to write over a model's external data, or anywhere in its package."""
    owned = {Path(os.path.realpath(file)) for file in model_files}
    for path in filter(None, paths):
        target = Path(os.path.realpath(path))
        if owned.intersection([target, *target.parents]):
            raise InputError(f"{path} is part of the model {model_files[0]}: write elsewhere")


def _check_target(path: Path) -> None:
    # `exists` would hide a loop of links.
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"cannot write {path}: it is a folder; name a file")
        if not stat.S_ISREG(mode):
            return
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: {folder} is not a writable folder")


def save_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """As `numpy.savez`, which would add a suffix, and could not store an output named `file`."""
    with atomic_path(path) as staging, zipfile.ZipFile(staging, "w") as archive:
        for name, array in outputs.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
