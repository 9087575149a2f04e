"""Tells models from programs, without needing onnx or coremltools."""

import os
from pathlib import Path

_ONNX_FIRST_BYTE = b"\x08"
"""The tag of `ir_version`, with which every ONNX writer starts."""


def is_core_ml(path: Path) -> bool:
    suffixes = (".mlpackage", ".mlmodel", ".mlmodelc")
    return path.suffix.lower() in suffixes or (path / "Manifest.json").is_file()


def is_model(file: str | os.PathLike[str]) -> bool:
    """Whether a path is meant for the compiler: by its suffix, or else by how it starts."""
    path = Path(file)
    try:
        if path.suffix.lower() == ".onnx" or is_core_ml(path):
            return True
        if path.suffix.lower() in (".anec", ".ane", ".hwx") or not path.is_file():
            return False
        with path.open("rb") as stream:
            start = stream.read(8)
    except OSError:
        return False
    # An .anec starts with a 64-bit size, whose upper half is zero.
    return start[:1] == _ONNX_FIRST_BYTE and any(start[4:])
