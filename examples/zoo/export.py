"""Exports the zoo as people do: with each of PyTorch's exporters, and with coremltools.

Each model gets a folder, with its exports, its inputs, and PyTorch's own output. What is there
already is kept. This runs in the environment of requirements.txt, and measure.py in the project's.
"""

import argparse
import json
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import torch
from architectures import ZOO, Entry, Example


def to_onnx(model: torch.nn.Module, example: Example, path: Path) -> None:
    torch.onnx.export(
        model,
        tuple(example.values()),
        path,
        input_names=list(example),
        output_names=["output"],
        dynamo=path.stem == "dynamo",
        verbose=False,
    )


def to_core_ml(model: torch.nn.Module, example: Example, path: Path) -> None:
    import coremltools

    program = torch.export.export(model, tuple(example.values())).run_decompositions({})
    coremltools.convert(
        program,
        inputs=[coremltools.TensorType(name) for name in example],
        outputs=[coremltools.TensorType("output")],
        minimum_deployment_target=coremltools.target.iOS18,
        skip_model_load=True,
    ).save(str(path))


def export(entry: Entry, folder: Path, small: bool) -> bool:
    """Whether every exporter succeeded."""
    exporters = {"torchscript.onnx": to_onnx, "dynamo.onnx": to_onnx}
    if entry.core_ml:
        exporters["coremltools.mlpackage"] = to_core_ml
    missing = [name for name in exporters if not (folder / name).exists()]
    if not missing:
        return True
    model, example = entry.load(small)
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in {**example, "expected": model(*example.values())}.items():
        np.save(folder / f"{name}.npy", tensor.numpy())
    facts = {"title": entry.title, "pretrained": entry.pretrained and not small}
    facts |= {"order": list(ZOO.values()).index(entry), "inputs": list(example)}
    (folder / "model.json").write_text(json.dumps(facts))
    for name in missing:
        print(f"Exporting {folder / name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            try:
                exporters[name](model, example, Path(staging, name))
            except Exception:  # The other exports are still worth having.
                traceback.print_exc(limit=-3)
                continue
            for file in sorted(Path(staging).iterdir(), reverse=True):  # External data goes first.
                file.replace(folder / file.name)
    return all((folder / name).exists() for name in missing)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(ZOO), default=list(ZOO))
    parser.add_argument("--small", action="store_true", help="a layer or two, with random weights")
    arguments = parser.parse_args()
    with torch.no_grad():
        done = [export(ZOO[n], arguments.folder / n, arguments.small) for n in arguments.only]
    return 0 if all(done) else 1


if __name__ == "__main__":
    sys.exit(main())
