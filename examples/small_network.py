"""Compile two small networks, run them on the RTL, and compare with float32. No download.

python examples/small_network.py [--preset NAME] [--save DIR]
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx

from ane_cli.models import print_placement
from ane_cli.terminal import show_progress
from ane_compiler import compile_model
from ane_cosim.models import run_model
from ane_golden import AneError
from ane_hdl.config import PRESETS
from networks.reference import cosine, float32
from networks.small import int8_stack, mobilenet_block

LEAST_COSINE = 0.999


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--preset", choices=PRESETS, default="small")
    parser.add_argument("--save", type=Path, metavar="DIR", help="keep the models and inputs")
    arguments = parser.parse_args()
    config, similarities = PRESETS[arguments.preset], []
    for name, model in (("mobilenet_block", mobilenet_block()), ("int8_stack", int8_stack())):
        compiled = compile_model(model, config=config)
        shape = compiled.program.inputs[0].shape
        image = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        if arguments.save:
            arguments.save.mkdir(parents=True, exist_ok=True)
            onnx.save(model, arguments.save / f"{name}.onnx")
            np.save(arguments.save / f"{name}.npy", image)
        print(f"\n{name}")
        print_placement(compiled.placement)
        with show_progress() as progress:
            result = run_model(compiled, [image], config, progress=progress)
        print(f"{result.cycles:,} cycles on {result.simulator}, equal to the golden model.")
        for output, wanted in float32(model, {"image": image}).items():
            got = result.outputs[output]
            similarities.append(cosine(got, wanted))
            print(
                f"{output}: cosine with float32 {similarities[-1]:.6f}, largest error "
                f"{np.abs(got - wanted).max():.4f} in values up to {np.abs(wanted).max():.2f}"
            )
    return int(min(similarities) < LEAST_COSINE)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AneError as problem:
        sys.exit(str(problem))
