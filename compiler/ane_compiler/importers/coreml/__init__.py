"""Reads an .mlpackage (an ML Program) with coremltools, and translates it to ONNX.

From there it shares everything with an ONNX model: the operators, the placement report, the
float32 reference, and onnxruntime for nodes on the host.
"""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from ane_compiler.errors import ModelError, first_line
from ane_compiler.importers.coreml import (  # noqa: F401  (importing registers the translators)
    elementwise,
    layers,
    shapes,
)
from ane_compiler.importers.coreml.translation import translate
from ane_compiler.importers.onnx_file import MAX_MODEL_BYTES
from ane_golden.tools import missing_extra

__all__ = ["read_core_ml"]

_CONVERT = (
    "Convert the original model again with coremltools.convert(model, convert_to='mlprogram'), "
    "and save that as an .mlpackage."
)


def read_core_ml(path: Path) -> onnx.ModelProto:
    if not path.exists():
        raise ModelError(f"Cannot read {path}: No such file or directory.")
    if path.suffix.lower() == ".mlmodelc":
        raise ModelError(f"{path} is already compiled for a device. Give its .mlpackage.")
    if path.suffix.lower() == ".mlmodel":
        if (package := path.resolve().parent.parent.parent).suffix == ".mlpackage":
            raise ModelError(f"{path} is one part of a package. Give {package}.")
        raise ModelError(f"{path} is in Core ML's older .mlmodel format. {_CONVERT}")
    specification = _find_specification(path)
    with _quiet():
        try:
            from coremltools import proto
            from coremltools.converters.mil.frontend.milproto.load import load
        except ImportError as error:
            raise missing_extra("Reading an .mlpackage", "coreml", error) from error
        model: Any = proto.Model_pb2.Model()
        try:
            model.ParseFromString(specification.read_bytes())
        except (OSError, DecodeError) as error:
            raise _damaged(path, f"{specification.name} cannot be read") from error
        kind = model.WhichOneof("Type")
        if kind is None:
            raise _damaged(path, f"{specification.name} holds no model")
        if kind != "mlProgram":
            raise ModelError(f"{path} holds a {kind}, not an ML Program. {_CONVERT}")
        try:
            program = load(model, model.specificationVersion, str(specification.parent / "weights"))
        except Exception as error:  # coremltools and its weight reader raise many kinds.
            raise _damaged(path, f"coremltools says: {first_line(error)}") from error
        name = model.description.defaultFunctionName or "main"
        if name not in program.functions:
            raise _damaged(path, f"it has no function {name!r}")
        return translate(program.functions[name])


def _find_specification(path: Path) -> Path:
    """By reading the manifest; coremltools' own package class would write to it."""
    try:
        manifest = json.loads((path / "Manifest.json").read_bytes())
        entry = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]
        specification: Path = path / "Data" / entry["path"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path, "it is not a folder with a valid Manifest.json") from error
    if not specification.is_file():
        raise _damaged(path, f"{specification} is missing")
    files = [specification, *specification.parent.glob("weights/*")]
    if sum(file.stat().st_size for file in files if file.is_file()) >= MAX_MODEL_BYTES // 2:
        raise ModelError(f"{path} is over the 1 GiB limit. Convert part of the model.")
    return specification


def _damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} is damaged: {why}. Copy the whole folder again, or save it again.")


@contextmanager
def _quiet() -> Iterator[None]:
    """Away from macOS, coremltools warns of each part of itself that is missing; none is needed."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
