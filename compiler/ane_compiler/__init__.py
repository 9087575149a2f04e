"""Networks to descriptors: importers, passes, lowering, and the placement report.

Needs the `onnx` extra, and for .mlpackage files the `coreml` extra. Those are imported on first
use, so that `is_model` and the errors work without them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ane_compiler.errors import ModelError
from ane_compiler.formats import is_model, is_saved_model
from ane_compiler.placement_error import PlacementError
from ane_golden.tools import missing_extra

if TYPE_CHECKING:
    from ane_compiler.compile import CompiledModel, compile_model
    from ane_compiler.placement import NodePlacement, Placement, Status
    from ane_compiler.saved import SavedModel, load_model, save_model

__all__ = [
    "CompiledModel",
    "ModelError",
    "NodePlacement",
    "Placement",
    "PlacementError",
    "SavedModel",
    "Status",
    "compile_model",
    "is_model",
    "is_saved_model",
    "load_model",
    "save_model",
]

_LAZY = {
    **dict.fromkeys(("CompiledModel", "compile_model"), "compile"),
    **dict.fromkeys(("NodePlacement", "Placement", "Status"), "placement"),
    **dict.fromkeys(("SavedModel", "load_model", "save_model"), "saved"),
}


def require_onnx() -> None:
    try:
        import_module("onnx")
    except ImportError as error:
        raise missing_extra("Compiling a model", "onnx", error) from error


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        require_onnx()
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
