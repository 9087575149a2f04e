"""Why an operator has no place on the engine, and what to write instead."""

from ane_compiler.errors import Refusal
from ane_compiler.importers.source import UNTRANSLATED, SourceNode

_FAMILIES = (
    (
        "ArgMax ArgMin TopK Hardmax NonZero NonMaxSuppression Unique Compress",
        "no unit of the engine sorts, or produces indices",
        "end the model before this node, and apply it to the output",
    ),
    (
        "GatherElements GatherND Scatter ScatterElements ScatterND OneHot GridSample RoiAlign "
        "TensorScatter DeformConv",
        "the DMA follows fixed strides, and cannot take addresses from data",
        "use Slice and Concat if the indices are constant, or do it outside the model",
    ),
    (
        "Equal Greater GreaterOrEqual Less LessOrEqual And Or Not Xor IsInf",
        "the engine has no comparisons or logic",
        "compute the mask outside the model, or use Max, Min or Clip",
    ),
    (
        "If Loop Scan",
        "a program is a fixed chain of tasks, with no branch or loop",
        "unroll it when exporting",
    ),
    (
        "Sin Cos Tan Floor Ceil Round Sign Mod ThresholdedRelu",
        "33 evenly spaced samples and two lines cannot follow this function over FP16's range",
        "precompute it, move it after the model's output, or use a smooth activation",
    ),
    (
        "ConvInteger MatMulInteger DynamicQuantizeLinear",
        "a task's scale is fixed in its descriptor, and it cannot write int32",
        "quantise statically, in QDQ format",
    ),
    (
        "Attention MultiHeadAttention GroupQueryAttention",
        "the compiler does not take this operator apart",
        "export it as MatMul, Softmax and Transpose",
    ),
)
_ADVICE = {name: (why, fix) for names, why, fix in _FAMILIES for name in names.split()}


def refuse_operator(node: SourceNode) -> Refusal:
    if node.proto.op_type in _ADVICE:
        return Refusal(*_ADVICE[node.proto.op_type])
    # A translator says in the node's documentation why it could not translate it.
    why = node.proto.doc_string if node.proto.domain == UNTRANSLATED else ""
    return Refusal(
        why or f"the compiler has no task for {node.operator}",
        "express it with the operators in docs/operators.md",
    )
