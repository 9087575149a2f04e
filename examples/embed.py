"""Embed sentences with all-MiniLM-L6-v2, as published. Downloads 90 MB.

    python examples/embed.py [--golden]

The golden model embeds ten sentences. Unless --golden, one then runs on the m1 RTL too.
"""

import argparse
import sys

import onnx

from ane_cli.terminal import show_progress
from ane_compiler import Status, compile_model
from ane_cosim.models import run_model
from ane_golden import AneError
from ane_hdl.config import PRESETS
from networks import minilm
from networks.reference import cosine, float32

LEAST_COSINE = 0.995


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--golden", action="store_true", help="use the golden model alone")
    arguments = parser.parse_args()
    model, config = onnx.load(minilm.model_path()), PRESETS["m1"]
    sizes = {"batch_size": 1, "sequence_length": minilm.TOKENS}
    compiled = compile_model(model, dims=sizes, l2_bytes=config.l2_bytes, allow_host=True)
    placement = compiled.placement
    print(f"{len(placement.tasks)} tasks. On the host, {placement.host_share:.3%} of operations:")
    print(*(f"  {node.name}" for node in placement.nodes if node.status is Status.HOST), sep="\n")

    print("cosine   tokens  sentence")
    similarities = []
    for sentence in minilm.SENTENCES:
        inputs = minilm.tokenize(sentence)
        results = run_model(compiled, inputs, backend="golden").outputs, float32(model, inputs)
        mask = inputs["attention_mask"]
        embeddings = [minilm.embedding(result["last_hidden_state"], mask) for result in results]
        similarities.append(cosine(*embeddings))
        print(f"{similarities[-1]:.5f}  {mask.sum():6}  {sentence[:60]}")
    if not arguments.golden:
        with show_progress() as progress:
            result = run_model(
                compiled, minilm.tokenize(minilm.SENTENCES[1]), config, progress=progress
            )
        print(
            f"{result.cycles:,} cycles on {result.simulator}, lanes {result.utilisation:.1%} busy, "
            "equal to the golden model bit for bit."
        )
    return int(min(similarities) < LEAST_COSINE)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AneError as problem:
        sys.exit(str(problem))
