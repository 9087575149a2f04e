"""Measure prefill and decode in one GPT-2 block on the m1 RTL. Downloads 350 MB.

    python examples/gpt2_block.py [--resume] [--output DIR]

Writes gpt2.md and gpt2-roofline.svg. That is about 11 million cycles, so each finished run is
kept in build/gpt2.json, where --resume finds it.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from ane_cli.terminal import show_progress
from ane_compiler import compile_model
from ane_cosim import DramTiming
from ane_cosim.models import run_model
from ane_golden import write_atomically
from ane_hdl.config import PRESETS
from networks import gpt2
from networks.gpt2_page import CASES, TOLERANCES, Measurement, Scenario, page, roofline
from networks.reference import float32, relative_error

_KINDS = {
    "conv 1x1": "linear",
    "write kernel": "kernel writes",
    "product": "products",
    "layout copy": "layout",
}


def measure(case: Scenario) -> Measurement:
    m1 = PRESETS["m1"]
    config = replace(m1, bus_bytes=max(m1.bus_bytes, case.bandwidth))
    model = gpt2.block(case.tokens, case.cached, gpt2.calibrate() if case.int8 else None)
    compiled = compile_model(model, l2_bytes=config.l2_bytes, rewrite=case.rewrite)
    inputs = gpt2.step_inputs(case.tokens, case.cached)
    with show_progress() as progress:
        dram = DramTiming(bytes_per_cycle=case.bandwidth)
        result = run_model(compiled, inputs, config, dram=dram, progress=progress)
    wanted = float32(gpt2.block(case.tokens, case.cached), inputs)
    split = dict.fromkeys([*_KINDS.values(), "other"], 0)
    for task, counters in zip(compiled.placement.tasks, result.counters, strict=True):
        kind = next((kind for role, kind in _KINDS.items() if task.role.startswith(role)), "other")
        split[kind] += counters.cycles
    return Measurement(
        cycles=result.cycles,
        macs=sum(counters.macs for counters in result.counters),
        dram_bytes=sum(
            c.descriptor_bytes + c.kernel_bytes + c.source_bytes + c.result_bytes
            for c in result.counters
        ),
        split=split,
        error=max(relative_error(result.outputs[name], wanted[name]) for name in wanted),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=Path("build"), metavar="DIR")
    parser.add_argument("--resume", action="store_true", help="keep the runs already made")
    arguments = parser.parse_args()
    log = Path("build/gpt2.json")
    saved = json.loads(log.read_text()) if arguments.resume and log.exists() else {}
    for number, case in enumerate(CASES, start=1):
        if str(case) not in saved:
            saved[str(case)] = asdict(measure(case))
            write_atomically(log, json.dumps(saved, indent=1))
        print(f"{number}/{len(CASES)} {case}: {saved[str(case)]['cycles']:,} cycles", flush=True)
    results = {case: Measurement(**saved[str(case)]) for case in CASES}
    write_atomically(arguments.output / "gpt2.md", page(results))
    write_atomically(arguments.output / "gpt2-roofline.svg", roofline(results))
    print(f"Wrote {arguments.output / 'gpt2.md'}")
    strayed = [case for case in CASES if results[case].error > TOLERANCES[case.int8]]
    for case in strayed:
        print(f"{case} is {results[case].error:.1%} from float32", file=sys.stderr)
    return int(bool(strayed))


if __name__ == "__main__":
    sys.exit(main())
