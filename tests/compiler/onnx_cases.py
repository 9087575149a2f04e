"""Runs ONNX's own node test cases on the golden model. `make operators` writes the table."""

import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from ane_compiler import ModelError, PlacementError, compile_model
from ane_compiler.importers.onnx_ops import CONVERTERS
from ane_cosim.models import run_model
from ane_golden import write_atomically

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
MARKER = "<!-- `make operators` writes everything below. -->"
RELATIVE, OF_PEAK, OF_A_TABLE = 2**-8, 2**-9, 0.01
TABLES = {"Celu", "Elu", "Erf", "Gelu", "HardSwish", "Mish", "Selu", "Sigmoid", "Softplus"}
TABLES |= {"GRU", "LSTM", "RNN", "Swish", "Tanh"}


@dataclass(frozen=True)
class Outcome:
    case: str
    refusal: str = ""
    wrong: str = ""


@cache
def cases():
    """By operator; under "" are the expanded functions, which have several nodes."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        collected = collect_testcases(None)
    found = defaultdict(list)
    for case in collected:
        nodes = case.model.graph.node
        if all(node.domain in ("", "ai.onnx") for node in nodes):
            found[nodes[0].op_type if len(nodes) == 1 else ""].append(case)
    return found


def _array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _is_float(value):
    return value.dtype in (np.float16, np.float32, np.float64)


def run_case(case, *, weights=True):
    """With `weights`, every input but the first is constant; else every float stays an input."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    values, expected = ([_array(value) for value in side] for side in case.data_sets[0])
    if not all(isinstance(value, np.ndarray) for value in values + expected):
        values = []
    inputs = {}
    for index, (declared, value) in enumerate(zip(model.graph.input, values, strict=False)):
        if index == 0 or (not weights and _is_float(value)):
            inputs[declared.name] = value
        else:
            model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
    try:
        compiled = compile_model(model, inputs)
    except PlacementError as error:
        return Outcome(case.name, next(n.constraint for n in error.placement.nodes if n.constraint))
    except ModelError as error:
        return Outcome(case.name, str(error))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        outputs = run_model(compiled, inputs, backend="golden").outputs
        wrong = _compare(model, outputs, expected)
        if wrong:  # Rounding the input to FP16 is the caller's loss, not the engine's.
            rounded = {
                name: value.astype(np.float16).astype(value.dtype) if _is_float(value) else value
                for name, value in inputs.items()
            }
            wrong = _compare(model, outputs, ReferenceEvaluator(model).run(None, rounded))
    return Outcome(case.name, wrong=wrong)


@cache
def outcomes_of(operator, weights):
    return [run_case(case, weights=weights) for case in cases()[operator]]


def _compare(model, outputs, expected):
    operators = {node.op_type for node in model.graph.node}
    for declared, want in zip(model.graph.output, expected, strict=True):
        got = outputs[declared.name]
        if got.shape != want.shape:
            return f"{declared.name} is {got.shape}, not {want.shape}"
        rounds = want.dtype.kind in "iu" and any(name.startswith("Q") for name in operators)
        relative = 2**-6 if want.dtype.name == "bfloat16" else RELATIVE
        got, want = got.astype(np.float64), want.astype(np.float64)
        peak = np.abs(want[np.isfinite(want)]).max(initial=0)
        slack = relative * np.abs(want) + OF_PEAK * peak + OF_A_TABLE * bool(operators & TABLES)
        close = (got == want) | (np.abs(got - want) <= (1 if rounds else slack))
        if not (close | np.isnan(want)).all():
            return f"{declared.name} has {got[~close][:4]}, not {want[~close][:4]}"
    return ""


def table():
    lines = [
        f"Measured with onnx {onnx.__version__}.",
        "",
        "| Operator | Cases | Pass | Refused | Wrong | Why refused |",
        "|---|--:|--:|--:|--:|---|",
    ]
    totals = Counter()
    for operator in sorted(CONVERTERS):
        outcomes = outcomes_of(operator, True)
        reasons = Counter(_general(outcome.refusal) for outcome in outcomes if outcome.refusal)
        refused, wrong = reasons.total(), sum(bool(outcome.wrong) for outcome in outcomes)
        counts = (len(outcomes), len(outcomes) - refused - wrong, refused, wrong)
        totals.update(dict(enumerate(counts)))
        why = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
        lines.append(f"| {operator} | {' | '.join(map(str, counts))} | {why} |")
    lines.append(f"| **all** | {' | '.join(str(totals[i]) for i in range(4))} | |")
    return "\n".join(lines) + "\n"


def _general(constraint):
    """Without the names and types of one case, so that like reasons are counted together."""
    for part, reason in (
        ("holds only FP16", "a type other than float or 8-bit"),
        ("cannot cast", "a cast to an integer or a narrow float"),
        ("is an integer tensor", "integer arithmetic"),
        ("the engine has no", "a quantised type other than int8 or uint8"),
        ("extra output", "a second output, such as indices or statistics"),
        ("is not valid", "onnx's shape inference rejects it"),
        ("is empty", "an empty tensor"),
        ("slides over", "three spatial dimensions"),
    ):
        if part in constraint:
            return reason
    return constraint


if __name__ == "__main__":
    introduction = PAGE.read_text().partition(MARKER)[0]
    write_atomically(PAGE, f"{introduction}{MARKER}\n\n{table()}")
