"""What a compiled model takes and gives, and the check of users' arrays against that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ane_compiler.errors import ModelError, listed
from ane_compiler.graph.ops import Shape
from ane_compiler.importers.model_data import Arrays
from ane_compiler.importers.source import SourceModel
from ane_golden.inputs import narrowed


@dataclass(frozen=True)
class ModelInput:
    shape: Shape
    dtype: str
    """The name of its type in the model."""
    needed: bool


@dataclass(frozen=True)
class Interface:
    inputs: Mapping[str, ModelInput]
    outputs: Mapping[str, str]
    """The name of each one's type in the model."""

    @classmethod
    def of(cls, model: SourceModel) -> Self:
        inputs = {
            name: ModelInput(model.shape(name) or (), str(model.dtype(name)), name in model.needed)
            for name in model.inputs
        }
        return cls(inputs, {name: str(model.dtype(name)) for name in model.outputs})

    def bind(self, inputs: Mapping[str, ArrayLike] | Sequence[ArrayLike]) -> Arrays:
        """Arrays, by name or in order, in the shapes that the model was compiled for."""
        expected = f"The model's inputs are: {listed(self.inputs)}."
        if isinstance(inputs, np.ndarray):
            inputs = [inputs]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(self.inputs):
                raise ModelError(f"Got {len(inputs)} input(s). {expected}")
            inputs = dict(zip(self.inputs, inputs, strict=True))
        for name in [*inputs, *(name for name, each in self.inputs.items() if each.needed)]:
            if name not in inputs or name not in self.inputs:
                problem = "missing" if name in self.inputs else "unknown"
                raise ModelError(f"Input {name!r} is {problem}. {expected}")
        arrays = {}
        for name, value in inputs.items():
            array = np.asarray(value)
            shape, dtype = self.inputs[name].shape, self.inputs[name].dtype
            if array.dtype.name == "bfloat16":
                array = array.astype(np.float32)
            if array.dtype.kind not in "biuf":
                raise ModelError(f"Input {name!r} has type {array.dtype}. Give floats or integers.")
            if dtype == "bool":  # The engine multiplies by it, so only 1 is true there.
                array = array != 0
            if dtype.removeprefix("u") in ("int16", "int32", "int64"):
                with np.errstate(invalid="ignore"):
                    if (array.astype(dtype) != array).any():
                        raise ModelError(
                            f"Input {name!r} is {dtype}, but not all of its values are whole "
                            "numbers of that range."
                        )
            if (1,) * (len(shape) - array.ndim) + array.shape != shape:
                raise ModelError(f"Input {name!r} must be {list(shape)}, not {list(array.shape)}.")
            if dtype in ("int8", "uint8"):  # On the host, a plain cast would wrap.
                array = narrowed(name, array, np.dtype(dtype))
            arrays[name] = array.reshape(shape)
        return arrays
