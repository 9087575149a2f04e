"""Writes the ONNX nodes that stand for each operation of an ML Program.

Every float becomes float32 and every index int64; the engine has its own types anyway.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper

from ane_compiler.importers import folding
from ane_compiler.importers.model_data import Arrays, ModelData
from ane_compiler.importers.source import OPERATOR_KEY, UNTRANSLATED
from ane_compiler.importers.structure import SHAPE_DATA_ELEMENTS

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
        self.weights: Arrays = {}
        self.op: Any = None
        self.names: dict[Any, str] = {}
        """The tensor that each variable stands for now: a loop's and a state's change."""
        self.suffix = ""
        """Tells apart the tensors of each time round a loop."""
        self.rows: dict[str, tuple[str, dict[int, str]]] = {}
        """For a tensor filled row by row, the tensor that it began as, and the rows put in."""
        self._makers: dict[str, onnx.NodeProto] = {}
        self._known: dict[str, NDArray[Any] | None] = {}

    def has(self, name: str) -> bool:
        return self.op.inputs.get(name) is not None

    def value(self, name: str, default: Any = None) -> Any:
        """A parameter of the operation, which must be constant."""
        if not self.has(name):
            return default
        var = self.op.inputs[name]
        if (value := self.known(var) if var.val is None else var.val) is None:
            raise Untranslatable(f"its {name} is computed at run time")
        return value.tolist() if isinstance(value, np.ndarray | np.generic) else value

    def known(self, source: Any) -> NDArray[Any] | None:
        """The value of a tensor that does not depend on the inputs, such as a loop's counter."""
        stack = [wanted := self.tensor(source)]
        while stack:
            name = stack[-1]
            node = self._makers.get(name)
            reads = [read for read in node.input if read] if node else []
            pending = [read for read in reads if read not in self._known]
            if name in self._known:
                stack.pop()
            elif node is None or node.domain == UNTRANSLATED:
                self._known[name] = self.weights.get(name)
            elif any(self._known.get(read, 0) is None for read in reads):
                self._known[name] = None
            elif pending:
                stack.append(pending[0])
            else:
                part = helper.make_graph([node], "part", [], [onnx.ValueInfoProto(name=name)])
                known = {read: np.asarray(self._known[read]) for read in reads}
                values = folding.evaluate(_model(part, known))
                self._known[name] = values[0] if values else None
        return self._known[wanted]

    def shape(self, var: Any) -> list[int]:
        if not all(isinstance(size, int | np.integer) for size in var.shape):
            raise Untranslatable("a size that it needs depends on the data")
        return [int(size) for size in var.shape]

    def tensor(self, source: Any) -> str:
        """The name of an ONNX tensor, of a variable of the program, or of a new constant."""
        if source is None or isinstance(source, str):
            return source or ""
        if not hasattr(source, "sym_type"):
            return self._constant(f"{self.op.name}:{len(self.weights)}", source)
        if source not in self.names and source.val is not None:
            self.names[source] = self._constant(f"{source.name}:{len(self.weights)}", source.val)
        return self.names[source]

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
        self._makers |= dict.fromkeys(outputs, node)

    def _constant(self, name: str, value: Any) -> str:
        array: NDArray[Any] = np.asarray(value)
        stays = array.dtype == np.float16 and array.size > SHAPE_DATA_ELEMENTS
        self.weights[name] = array if stays else array.astype(_widened(array.dtype), copy=False)
        return name

    def block(self, operations: Iterable[Any]) -> None:
        outer = self.op
        try:
            for self.op in operations:
                if self.op.op_type not in ("const", "classify"):
                    self._operation(self.op)
        finally:
            self.op = outer

    def _operation(self, op: Any) -> None:
        names, first = [f"{var.name}{self.suffix}" for var in op.outputs], len(self.graph.node)
        kind = "constexpr" if op.op_type.startswith("constexpr_") else op.op_type
        values = [var.val for var in op.outputs]
        constant = all(value is not None for value in values)
        try:
            # Sizes and indices are as coremltools works them out; it has floats only in FP16.
            if constant and (kind not in TRANSLATORS or np.asarray(values[0]).dtype.kind in "biu"):
                results: str | Sequence[str] = [self.tensor(value) for value in values]
            elif kind in TRANSLATORS:
                results = TRANSLATORS[kind](self, op)
            else:
                raise Untranslatable(f"the compiler has no task for Core ML's {op.op_type}")
        except Untranslatable as why:
            del self.graph.node[first:]
            sources = [self.tensor(var) for var in op.get_flattened_inputs() if var in self.names]
            self.node(op.op_type, sources, names, domain=UNTRANSLATED, doc_string=str(why))
        else:
            results = [results] if isinstance(results, str) else results
            for name, result in zip(names, results, strict=False):
                self._rename(result, name, first)
        for var, name in zip(op.outputs, names, strict=True):
            self.names[var] = name
            self.graph.value_info.append(declaration(name, var.sym_type))

    def _rename(self, result: str, name: str, first_node: int) -> None:
        last = self.graph.node[-1] if len(self.graph.node) > first_node else None
        if last and result in last.output and last.name == self.op.name:
            last.output[list(last.output).index(result)] = name
            self._makers[name] = last
        else:
            self.node("Identity", [result], [name])
        if result in self.rows:
            self.rows[name] = self.rows[result]


Translator = Callable[[Translation, Any], str | Sequence[str]]
TRANSLATORS: dict[str, Translator] = {}


def translates(*operations: str) -> Callable[[Translator], Translator]:
    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(operations, translator))
        return translator

    return register


def translate(function: Any) -> ModelData:
    """A state becomes an input, and if it is written an output too, named `STATE_updated`."""
    t = Translation()
    for var in function.inputs.values():
        t.graph.input.append(declaration(var.name, var.sym_type))
        t.names[var] = var.name
    t.block(function.operations)
    # Labels are looked up after the network, so a classifier's probabilities are its output.
    classifiers = [op for op in function.operations if op.op_type == "classify"]
    results = [var for var in function.outputs if var.op not in classifiers]
    outputs = {var.name: var for var in [*results, *(op.probabilities for op in classifiers)]}
    for var in function.inputs.values():
        if t.names[var] != var.name:
            outputs[f"{var.name}_updated"] = var
    for name, var in outputs.items():
        if (result := t.tensor(var)) != name:
            t.graph.node.append(helper.make_node("Identity", [result], [name], name))
        t.graph.output.append(declaration(name, var.sym_type))
    return _model(t.graph, t.weights)


def _model(graph: onnx.GraphProto, weights: Arrays) -> ModelData:
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(UNTRANSLATED, 1)]
    proto = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    widened = frozenset(name for name, array in weights.items() if array.dtype == np.float16)
    return ModelData(proto, weights, widened)


def declaration(name: str, kind: Any) -> onnx.ValueInfoProto:
    """From a type of coremltools'."""
    from coremltools.converters.mil.mil import types

    kind = kind.wrapped_type() if types.is_state(kind) else kind
    shape, element = (
        (kind.get_shape(), kind.get_primitive()) if types.is_tensor(kind) else ((), kind)
    )
    try:
        code = helper.np_dtype_to_tensor_dtype(
            _widened(np.dtype(types.nptype_from_builtin(element)))
        )
    except (KeyError, TypeError, ValueError):  # A list or a dictionary.
        return onnx.ValueInfoProto(name=name)
    sizes = [int(n) if isinstance(n, int | np.integer) else None for n in shape]
    return helper.make_tensor_value_info(name, code, sizes)
