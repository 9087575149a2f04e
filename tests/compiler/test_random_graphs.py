import os

import pytest

from agreement import check
from random_graphs import RandomGraph

GRAPHS = int(os.environ.get("ANESIM_RANDOM_GRAPHS", "240"))
BATCH = 20


@pytest.mark.parametrize("first", range(0, GRAPHS, BATCH))
def test_random_graphs_agree_with_onnxruntime(first):
    for seed in range(first, first + BATCH):
        print("seed", seed)
        l2_bytes = (2 << 20, 16 << 10, 0)[seed % 3]
        model = RandomGraph(seed).model()
        compiled = check(model, tolerance=1e-2, l2_bytes=l2_bytes, rewrite=seed % 5 != 0)
        assert compiled.program.l2_bytes <= l2_bytes
