"""Classify a photograph with ResNet-50 as Apple compiled it, on the RTL. Downloads 102 MB.

    python examples/apple_resnet.py [--chip m1|m4] [--golden] [--folder DIR]

The descriptors are Apple's, with blank weights. They are other people's files, and are looked for
in resnet50/ beside the folder that ANESIM_CORPUS names. This puts timm's weights into them.
"""

import argparse
import csv
import gzip
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

from ane_cosim import run
from ane_golden import AneError, Program, parse_program, replace_weights
from ane_hdl import PRESETS
from networks.progress_bar import progress_bar
from networks.reference import cosine
from networks.resnet import class_names

REPOSITORY = "timm/resnet50.a1_in1k"
PROGRAMS = {"m1": "m1.anec.gz", "m4": "m4.hwx.gz"}
EPSILON = 1e-5
LEAST_COSINE = 0.9999
MOST_SECONDS = 6 * 3600
ROUGH_UTILISATION = 0.3
"""Only for the length of the progress bar."""

Array = NDArray[Any]


def folded(state: Mapping[str, Array], conv: str, norm: str) -> tuple[Array, Array]:
    """A layer's weights and biases, with its batch norm in them."""
    weights = state[f"{conv}.weight"].astype(np.float64)
    if not norm:
        return weights[..., None, None], state[f"{conv}.bias"]
    gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"].astype(float) + EPSILON)
    biases = state[f"{norm}.bias"] - gain * state[f"{norm}.running_mean"]
    return weights * gain[:, None, None, None], biases


def with_weights(folder: Path, chip: str, state: Mapping[str, Array]) -> Program:
    """The table of layers says which task computes which of a layer's output channels."""
    program = parse_program(gzip.decompress((folder / PROGRAMS[chip]).read_bytes()))
    weights, biases = {}, {}
    with (folder / f"{chip}_layers.csv").open(newline="") as file:
        for row in csv.DictReader(file):
            task, first = int(row["task"]), int(row["first_channel"])
            own = slice(first, first + int(row["channels"]))
            weights[task], biases[task] = (
                part[own].astype(np.float16)
                for part in folded(state, row["conv"], row["batch_norm"])
            )
    return replace_weights(program, weights, biases)


def classify(program: Program, chip: str, image: Array, *, golden: bool) -> Array:
    config = PRESETS[chip]
    print(f"{chip}: {program.task_count} tasks", flush=True)
    if golden:
        result = run(program, [image], config, backend="golden")
        print("  On the golden model, with no simulation.")
    else:
        macs = sum(task.macs for task in program.tasks())
        expected = macs / (config.cores * config.lanes * ROUGH_UTILISATION)
        with progress_bar(int(round(expected, -5))) as progress:
            result = run(program, [image], config, progress=progress, seconds=MOST_SECONDS)
        print(
            f"  {result.cycles:,} cycles on {result.simulator} in {result.sim_seconds:.0f} s, "
            f"lanes {result.utilisation:.1%} busy, equal to the golden model bit for bit."
        )
    [logits] = result.outputs.values()
    return logits.astype(np.float64).ravel()


def report(logits: Array, ideal: Array, names: list[str]) -> bool:
    shares = np.exp(logits - logits.max())
    for index in np.argsort(-logits, kind="stable")[:5]:
        print(f"  {shares[index] / shares.sum():6.1%}  {index:3}  {names[index]}")
    # The logits share a large offset, which would hide even exchanged weights from a plain cosine.
    similarity = cosine(logits - logits.mean(), ideal - ideal.mean())
    print(f"  Centred cosine against the float32 logits: {similarity:.6f}", flush=True)
    return similarity >= LEAST_COSINE


def main() -> int:
    corpus = os.environ.get("ANESIM_CORPUS")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--chip", choices=list(PROGRAMS), help="by default, both")
    parser.add_argument("--golden", action="store_true", help="use the golden model alone")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path(corpus, "..", "resnet50") if corpus else None,
        metavar="DIR",
        help="with the programs, their tables of layers, and photo.npz",
    )
    arguments = parser.parse_args()
    folder, chips = arguments.folder, [arguments.chip] if arguments.chip else list(PROGRAMS)
    if folder is None:
        parser.error("Apple's descriptors are not shipped: give --folder, or set ANESIM_CORPUS")
    for name in (
        "photo.npz",
        *(n for chip in chips for n in (PROGRAMS[chip], f"{chip}_layers.csv")),
    ):
        if not (folder / name).is_file():
            parser.error(f"{folder} has no {name}")

    with np.load(folder / "photo.npz") as photo:
        image, ideal = photo["in0"], photo["ideal"]
    state, names = load_file(hf_hub_download(REPOSITORY, "model.safetensors")), class_names()
    passed = True
    for chip in chips:
        logits = classify(with_weights(folder, chip, state), chip, image, golden=arguments.golden)
        passed &= report(logits, ideal, names)
    return int(not passed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except AneError as error:
        print(f"apple_resnet.py: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
