"""Writes the ONNX nodes that stand for each operation of an ML Program.

Every float becomes float32 and every index int64; the engine has its own types anyway.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from ane_compiler.importers.source import OPERATOR_KEY, UNTRANSLATED

_OPSET = 20
_IR_VERSION = 10


class Untranslatable(Exception):
    """An operation in a form that has no translation. The message says which."""


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind == "f":
        return np.dtype(np.float32)
    return np.dtype(np.int64) if dtype.kind in "iu" and dtype.itemsize > 1 else np.dtype(dtype.str)


def dtype_of(var: Any) -> np.dtype[Any]:
    from coremltools.converters.mil.mil import types

    return _widened(np.dtype(types.nptype_from_builtin(var.dtype)))


class Translation:
    """One ONNX graph. `op` is the operation in hand, and the source of new nodes' names."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="main")
        self.op: Any = None
        self.defined: set[str] = set()

    def has(self, name: str) -> bool:
        return self.op.inputs.get(name) is not None

    def value(self, name: str, default: Any = None) -> Any:
        """A parameter of the operation, which must be constant."""
        if not self.has(name):
            return default
        if (value := self.op.inputs[name].val) is None:
            raise Untranslatable(f"its {name} is computed at run time")
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    def shape(self, var: Any) -> list[int]:
        if not all(isinstance(size, int | np.integer) for size in var.shape):
            raise Untranslatable("the package leaves a size free that this operation needs")
        return [int(size) for size in var.shape]

    def tensor(self, source: Any) -> str:
        """The name of an ONNX tensor, of a variable of the program, or of a new constant."""
        if source is None or isinstance(source, str):
            return source or ""
        if not hasattr(source, "sym_type"):
            return self._constant(f"{self.op.name}:{len(self.graph.initializer)}", source)
        if source.name not in self.defined and source.val is not None:
            self._constant(source.name, source.val)
        return str(source.name)

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.add_many(operator, 1, *inputs, **attributes)[0]

    def add_many(self, operator: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        outputs = [f"{self.op.name}:{len(self.graph.node)}.{i}" for i in range(count)]
        self.node(operator, [self.tensor(source) for source in inputs], outputs, **attributes)
        return outputs

    def node(self, operator: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        node = helper.make_node(operator, inputs, outputs, self.op.name, **attributes)
        node.metadata_props.add(key=OPERATOR_KEY, value=self.op.op_type)
        self.graph.node.append(node)

    def _constant(self, name: str, value: Any) -> str:
        array: NDArray[Any] = np.asarray(value)
        self.graph.initializer.append(
            numpy_helper.from_array(array.astype(_widened(array.dtype)), name)
        )
        self.defined.add(name)
        return name


Translator = Callable[[Translation, Any], str | Sequence[str]]
TRANSLATORS: dict[str, Translator] = {}


def translates(*operations: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(operations, translator))
        return translator

    return register


def translate(function: Any) -> onnx.ModelProto:
    t = Translation()
    t.graph.input.extend(_declaration(var) for var in function.inputs.values())
    outputs = list(function.outputs)
    for op in function.operations:
        t.op = op
        if op.op_type == "classify":
            # Labels are looked up after the network, so the probabilities are the output.
            outputs = [var for var in outputs if var.op is not op] + [op.probabilities]
        elif op.op_type != "const":
            _translate_operation(t, op)
    for name, var in {t.tensor(var): var for var in outputs}.items():
        t.graph.output.append(onnx.ValueInfoProto(name=name, type=_declaration(var).type))
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(UNTRANSLATED, 1)]
    return helper.make_model(t.graph, opset_imports=opsets, ir_version=_IR_VERSION)


def _translate_operation(t: Translation, op: Any) -> None:
    names, first = [str(var.name) for var in op.outputs], len(t.graph.node)
    kind = "constexpr" if op.op_type.startswith("constexpr_") else op.op_type
    try:
        if kind not in TRANSLATORS:
            raise Untranslatable(f"the compiler has no task for Core ML's {op.op_type}")
        results = TRANSLATORS[kind](t, op)
    except Untranslatable as why:
        del t.graph.node[first:]
        sources = [v for v in op.get_flattened_inputs() if v.val is None]
        t.node(
            op.op_type, [v.name for v in sources], names, domain=UNTRANSLATED, doc_string=str(why)
        )
        t.graph.value_info.extend(_declaration(var) for var in op.outputs)
    else:
        for name, result in zip(
            names, [results] if isinstance(results, str) else results, strict=True
        ):
            last = t.graph.node[-1].output if len(t.graph.node) > first else []
            if result in last:
                last[list(last).index(result)] = name
            else:
                t.node("Identity", [result], [name])
    t.defined.update(names)


def _declaration(var: Any) -> onnx.ValueInfoProto:
    try:
        code = helper.np_dtype_to_tensor_dtype(dtype_of(var))
        shape = [int(n) if isinstance(n, int | np.integer) else None for n in var.shape]
    except (KeyError, TypeError, ValueError):  # A list, a dictionary or a state.
        return onnx.ValueInfoProto(name=var.name)
    return helper.make_tensor_value_info(var.name, code, shape)
