"""Classify a photograph with ResNet-18 on the m1 RTL. Downloads 47 MB of weights.

    python examples/classify.py [PHOTO] [--golden] [--save DIR]

With --golden there is no simulation: the golden model classifies six photographs instead.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import onnx

from ane_compiler import compile_model
from ane_cosim.models import run_model
from ane_golden import AneError
from ane_hdl.config import PRESETS
from networks import resnet
from networks.progress_bar import progress_bar
from networks.reference import cosine, float32

LEAST_COSINE = 0.999
ROUGH_UTILISATION = 0.55
"""Only for the length of the progress bar."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photo", nargs="?", type=Path, help="by default, scikit-image's cat")
    parser.add_argument("--golden", action="store_true", help="use the golden model alone")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep the model and inputs")
    arguments = parser.parse_args()
    bundled = resnet.PHOTOGRAPHS if arguments.golden else resnet.PHOTOGRAPHS[:1]
    paths = [arguments.photo] if arguments.photo else map(resnet.photograph, bundled)
    try:
        images = {path: resnet.prepare(path) for path in paths}
    except OSError as error:
        parser.error(f"cannot read the photograph: {error}")

    model, names, config = resnet.resnet18(), resnet.class_names(), PRESETS["m1"]
    started = time.perf_counter()
    compiled = compile_model(model, l2_bytes=config.l2_bytes)
    tasks = compiled.program.tasks()
    print(f"Compiled to {len(tasks)} tasks in {time.perf_counter() - started:.1f} s.")
    if arguments.save:
        arguments.save.mkdir(parents=True, exist_ok=True)
        onnx.save(model, arguments.save / "resnet18.onnx")
        for path, image in images.items():
            np.save(arguments.save / f"{path.stem}.npy", image)

    expected = sum(task.macs for task in tasks) / (config.cores * config.lanes * ROUGH_UTILISATION)
    failed = False
    for path, image in images.items():
        if arguments.golden:
            result = run_model(compiled, [image], config, backend="golden")
        else:
            with progress_bar(int(round(expected, -5))) as progress:
                result = run_model(compiled, [image], config, progress=progress)
            print(
                f"{result.cycles:,} cycles on {result.simulator} in {result.sim_seconds:.0f} s, "
                f"lanes {result.utilisation:.1%} busy, equal to the golden model bit for bit."
            )
        logits = result.outputs["logits"][0].astype(np.float64)
        wanted = float32(model, {"image": image})["logits"][0]
        share, similarity = 1 / np.exp(logits - logits.max()).sum(), cosine(logits, wanted)
        print(
            f"{path.name} ({result.backend}): {names[logits.argmax()]}, {share:.0%}. "
            f"onnxruntime: {names[wanted.argmax()]}. Cosine of the logits: {similarity:.7f}"
        )
        failed |= bool(logits.argmax() != wanted.argmax() or similarity < LEAST_COSINE)
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AneError as problem:
        sys.exit(str(problem))
