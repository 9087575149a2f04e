"""Reads an ONNX file, and says what is wrong with one that cannot be read."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from ane_compiler.errors import ModelError, first_line, printable

MAX_MODEL_BYTES = 2**31
"""Protocol buffers' own limit, applied here to the weights in external files too."""


def read_onnx(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size >= MAX_MODEL_BYTES:
            raise ModelError(f"{path} is over the 2 GiB limit. Export part of the model.")
        model = onnx.load_model_from_string(path.read_bytes())
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from error
    except DecodeError as error:
        raise _not_onnx(path) from error
    if not model.graph.output or not model.opset_import:
        raise _not_onnx(path)
    _load_external_data(model, path)
    return model


def _not_onnx(path: Path) -> ModelError:
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            return ModelError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`.")
    return ModelError(f"{path} is not an ONNX model, or is damaged. Export or download it again.")


def _load_external_data(model: onnx.ModelProto, path: Path) -> None:
    tensors = [*model.graph.initializer]
    tensors += [a.t for node in model.graph.node for a in node.attribute if a.HasField("t")]
    total = 0
    for tensor in filter(external_data_helper.uses_external_data, tensors):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = path.parent / entries.get("location", "")
        shown = printable(str(location))
        if not location.is_file():
            raise ModelError(
                f"{path} keeps weight {tensor.name!r} in {shown}, which is missing. "
                "Put that file beside the model."
            )
        try:
            total += int(entries.get("length") or location.stat().st_size)
            if total >= MAX_MODEL_BYTES:
                raise ModelError(f"{path} has over 2 GiB of weights. Export part of the model.")
            # A model hub's cache links both files into one folder of blobs, which onnx refuses.
            if location.is_symlink() and location.resolve().parent == path.resolve().parent:
                location = location.resolve()
                next(e for e in tensor.external_data if e.key == "location").value = location.name
                external_data_helper.load_external_data_for_tensor(tensor, str(location.parent))
            else:
                external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
        except ModelError:
            raise
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(
                f"Cannot read weight {tensor.name!r} from {shown}: {first_line(error)}"
            ) from error
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]
