"""Small models that each stand for a kind of fault, with their right answers.

They are in the folder `cases`, beside the one that ANESIM_CORPUS names.
"""

import csv
import os
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from ane_compiler import compile_model
from ane_cosim.models import compare, profile, run_model
from networks.reference import relative_error

CASES = Path(os.environ.get("ANESIM_CORPUS", "nowhere")).parent / "cases"
PADDED_TOKENS = {"qwen_prefill": 3, "qwen_4_bit": 3}


def rows():
    if "ANESIM_CORPUS" not in os.environ or not CASES.is_dir():
        return [pytest.param(None, marks=pytest.mark.skip("ANESIM_CORPUS has no cases beside it"))]
    table = csv.DictReader((CASES / "index.csv").read_text().splitlines())
    return [pytest.param(row, id=row["name"]) for row in table]


@pytest.mark.parametrize("row", rows())
def test_the_answer_is_right_or_the_run_says_where_it_is_not(row):
    name, tolerance = row["name"], float(row["tolerance"])
    [path] = (p for p in CASES.glob(f"{name}.*") if p.suffix in (".onnx", ".mlpackage"))
    inputs = dict(np.load(CASES / f"{name}.npz"))
    expected = inputs.pop("expected")
    compiled = compile_model(path, inputs, allow_host=row["allow_host"] == "1")
    if name == "dynamic_quantisation" and "saturates" not in str(compiled.placement.warnings):
        # Its stored answer is from a processor on which onnxruntime saturates 8-bit sums.
        [expected, *_] = onnxruntime.InferenceSession(path).run(None, inputs)
    with warnings.catch_warnings(record=True, action="always") as caught:
        outputs = run_model(compiled, inputs, backend="golden").outputs
        stray = compare(compiled, inputs, outputs).first_stray
    got = next(iter(outputs.values()))
    assert got.shape == expected.shape
    rest = np.s_[:, PADDED_TOKENS[name] :] if name in PADDED_TOKENS else ...
    wrong = profile(compiled, inputs, backend="golden").first_wrong
    if relative_error(got[rest], expected[rest]) <= tolerance:
        assert ([str(each.message) for each in caught], wrong) == ([], None)
    else:
        assert row["accept"] == "value or warning"
        assert any(repr(stray.node) in str(each.message) for each in caught)
        assert wrong
