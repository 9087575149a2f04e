"""Tells models from programs, without needing onnx or coremltools."""

import os
from contextlib import suppress
from pathlib import Path

METADATA_VERSION = 1
"""Of what the compiler records about a program, under `compiler` in its metadata."""

_ZIP_MAGIC = b"PK\x03\x04"
_ONNX_FIRST_BYTE = b"\x08"
"""The tag of `ir_version`, with which every ONNX writer starts."""


def is_core_ml(path: Path) -> bool:
    suffixes = (".mlpackage", ".mlmodel", ".mlmodelc")
    return path.suffix.lower() in suffixes or (path / "Manifest.json").is_file()


def is_model(file: str | os.PathLike[str]) -> bool:
    """Whether a path is meant for the compiler: by its suffix, or else by how it starts."""
    path = Path(file)
    with suppress(OSError):
        if path.suffix.lower() == ".onnx" or is_core_ml(path):
            return True
    if path.suffix.lower() in (".anec", ".ane", ".hwx"):
        return False
    start = _first_bytes(path)
    # An .anec starts with a 64-bit size, whose upper half is zero.
    return start[:1] == _ONNX_FIRST_BYTE and any(start[4:])


def is_saved_model(file: str | os.PathLike[str]) -> bool:
    """Whether a file looks like what `save_model` writes for a model with several stages."""
    start = _first_bytes(Path(file))
    return start.startswith(_ZIP_MAGIC) and any(start[4:])


def _first_bytes(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as stream:
                return stream.read(8)
    return b""
