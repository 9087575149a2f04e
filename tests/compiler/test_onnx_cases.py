import onnx
import pytest

import onnx_cases
from ane_compiler.importers.onnx_ops import CONVERTERS


@pytest.mark.parametrize("operator", sorted(CONVERTERS))
def test_each_case_passes_or_is_refused_with_a_reason(operator):
    outcomes = onnx_cases.outcomes_of(operator, True) + onnx_cases.outcomes_of(operator, False)
    assert [outcome for outcome in outcomes if outcome.wrong] == []
    # ONNX's cases of these two have no Softmax ahead, and no floats.
    if outcomes and operator not in ("IsNaN", "Trilu"):
        assert any(not outcome.refusal for outcome in outcomes)


@pytest.mark.parametrize("family", ["layer_normalization", "softmax", "gelu", "attention_4d_"])
def test_functions_expanded_into_primitives(family):
    chosen = [case for case in onnx_cases.cases()[""] if case.name.startswith(f"test_{family}")]
    outcomes = [onnx_cases.run_case(case, weights=False) for case in chosen[::3]]
    assert [outcome for outcome in outcomes if outcome.wrong] == []
    assert any(not outcome.refusal for outcome in outcomes)


def test_the_page_is_what_the_cases_give():
    page = onnx_cases.PAGE.read_text()
    assert all(f"| {operator} |" in page for operator in CONVERTERS)
    # Each release of onnx adds cases, so the counts can be compared only under the same one.
    if f"onnx {onnx.__version__}." in page:
        assert page.endswith(onnx_cases.table()), "run `make operators`"
