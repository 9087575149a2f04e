"""Compiles each export of the zoo, runs it on the golden model, and writes the table.

It uses the `anesim` command, as a user would. Each result is kept beside its export, so an
interrupted run goes on where it stopped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ane_golden import write_atomically

MARKER = "<!-- `make zoo` writes everything below. -->"
TARGET = 0.02
EXPORTS = ("torchscript.onnx", "dynamo.onnx", "coremltools.mlpackage")
MEGABYTE = 10**6


def anesim(*arguments: object) -> tuple[dict[str, Any], float, int]:
    """What the command reports, and its processor time and peak memory."""
    command = [sys.executable, "-m", "ane_cli", *map(str, arguments), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        report = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads(report), usage.ru_utime + usage.ru_stime, peak


def measure(model: Path, inputs: list[str], options: list[str]) -> dict[str, Any]:
    given = [f"--input={name}={model.parent / name}.npy" for name in inputs]
    files = [*model.parent.glob(f"{model.name}*"), *model.glob("Data/**/*")]
    with tempfile.TemporaryDirectory() as folder:
        program, outputs = Path(folder, "program"), Path(folder, "outputs.npz")
        report, seconds, peak = anesim(
            "compile", model, *given, "-o", program, "--preset=m1", "--allow-host", *options
        )
        hosted = [node for node in report["placement"]["nodes"] if node["status"] == "host"]
        ran, *_ = anesim("run", program, *given, "-o", outputs, "--backend=golden")
        [got], wanted = np.load(outputs).values(), np.load(model.parent / "expected.npy")
        return {
            "bytes": sum(file.stat().st_size for file in files if file.is_file()),
            "programs": report["programs"],
            "tasks": report["tasks"],
            "hosted": Counter(node["operator"] for node in hosted),
            "host_share": report["placement"]["host_share"],
            "seconds": seconds,
            "peak": peak,
            "error": float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted)),
            "warnings": ran["warnings"],
        }


def measured(model: Path, inputs: list[str], *options: str) -> dict[str, Any]:
    kept = model.with_name(f"result-{model.stem}{''.join(options)}.json")
    if not kept.exists():
        print("Measuring", model, *options, file=sys.stderr)
        write_atomically(kept, json.dumps(measure(model, inputs, [*options])))
    return json.loads(kept.read_text())


def row(model: Path, facts: dict[str, Any]) -> str:
    result = measured(model, facts["inputs"])
    error = f"{result['error']:.2%}"
    if facts["pretrained"] and not result["error"] <= TARGET:
        calibrated = measured(model, facts["inputs"], "--calibrate")
        error += f"; {calibrated['error']:.2%} with `--calibrate`"
    hosted = "nothing"
    if operators := result["hosted"]:
        hosted = f"{sum(operators.values())} nodes, {result['host_share']:.4%}: "
        hosted += ", ".join(sorted(operators))
    cells = [
        facts["title"] + ("" if facts["pretrained"] else ", random"),
        model.stem,
        result["programs"],
        f"{result['tasks']:,}",
        hosted,
        error,
        f"{result['bytes'] / MEGABYTE:,.0f}",
        f"{result['seconds']:.0f}",
        f"{result['peak'] / MEGABYTE:,.0f}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where export.py wrote")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--page", type=Path, help="gets the table, below its marker")
    arguments = parser.parse_args()
    folders = arguments.only or [path.parent.name for path in arguments.folder.glob("*/model.json")]
    models = {n: json.loads((arguments.folder / n / "model.json").read_text()) for n in folders}
    lines = [
        "| Model | Exporter | Programs | Tasks | On the host, and its share | Error "
        "| Size, MB | Compile, s | Peak, MB |",
        "|---|---|--:|--:|---|--:|--:|--:|--:|",
    ]
    for name, facts in sorted(models.items(), key=lambda item: item[1]["order"]):
        exports = (arguments.folder / name / export for export in EXPORTS)
        lines += [row(export, facts) for export in exports if export.exists()]
    print(table := "\n".join(lines))
    if arguments.page:
        introduction = arguments.page.read_text().partition(MARKER)[0]
        write_atomically(arguments.page, f"{introduction}{MARKER}\n\n{table}\n")


if __name__ == "__main__":
    main()
