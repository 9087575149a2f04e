"""The runs behind docs/gpt2.md, and the page itself. Every figure on it comes from a run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ane_cosim.models.roofline import Point, roofline_svg
from ane_hdl.config import PRESETS

TOKENS = (1, 4, 16, 64, 128)
CACHED = 128
CLOCK_HZ = 1e9
TOLERANCES = {False: 0.01, True: 0.10}
"""Relative RMS error against float32, in FP16 and in INT8."""
M1_RIDGE = 162
"""From the chip's published figures: 11 TOPS over 68 GB/s."""

_M1 = PRESETS["m1"]
_LANES, _BUS = _M1.cores * _M1.lanes, _M1.bus_bytes


@dataclass(frozen=True)
class Scenario:
    tokens: int
    cached: int
    int8: bool = False
    bandwidth: int = _BUS
    rewrite: bool = True

    @property
    def phase(self) -> str:
        return "decode" if self.cached else "prefill"

    @property
    def precision(self) -> str:
        return "INT8" if self.int8 else "FP16"

    def __str__(self) -> str:
        text = f"{self.phase} of {self.tokens}, {self.precision}, {self.bandwidth} bytes a cycle"
        return text if self.rewrite else f"{text}, no rewrite"


@dataclass(frozen=True)
class Measurement:
    cycles: int
    macs: int
    dram_bytes: int
    split: dict[str, int]
    """Cycles by kind of task."""
    error: float

    @property
    def intensity(self) -> float:
        return 2 * self.macs / self.dram_bytes


Results = Mapping[Scenario, Measurement]

DECODE, PREFILL = Scenario(1, CACHED), Scenario(TOKENS[-1], 0)
_BANDWIDTHS = (_BUS // 2, _BUS, 2 * _BUS)
_STEPS = [
    Scenario(n, cached, int8) for int8 in (False, True) for cached in (0, CACHED) for n in TOKENS
]
_PLAIN = [replace(case, rewrite=False) for case in (DECODE, PREFILL)]
_SWEEP = [replace(DECODE, bandwidth=width) for width in _BANDWIDTHS]
CASES = list(dict.fromkeys([*_STEPS, *_PLAIN, *_SWEEP]))


def roofline(results: Results) -> str:
    series: dict[str, list[Point]] = {}
    for case in _STEPS:
        run = results[case]
        label = str(case.tokens) if case.phase == "decode" else ""
        point = Point(run.intensity, 2 * run.macs / run.cycles, str(case), label)
        series.setdefault(f"{case.phase}, {case.precision}", []).append(point)
    roofs = {"FP16": 2 * _LANES, "INT8": 4 * _LANES}
    return roofline_svg(series, roofs, _BUS, {f"the M1's ridge: {M1_RIDGE}": M1_RIDGE})


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int) -> str:
    rule = ["---" if i < text_columns else "--:" for i in range(len(titles))]
    lines = [[f"{c:,}" if isinstance(c, int) else str(c) for c in row] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in (titles, rule, *lines))


def _steps(results: Results, int8: bool) -> str:
    titles = ["Phase", "Tokens", "Cycles", "Cycles a token", "Lanes busy", "Ops/byte"]
    rows = [
        (
            case.phase,
            case.tokens,
            run.cycles,
            round(run.cycles / case.tokens),
            f"{run.macs / (_LANES * run.cycles):.1%}",
            f"{run.intensity:.1f}",
            round(CLOCK_HZ * case.tokens / run.cycles),
            f"{run.error:.2%}",
        )
        for case in _STEPS
        if case.int8 == int8 and (run := results[case])
    ]
    return _table([*titles, f"Tokens/s at {CLOCK_HZ / 1e9:g} GHz", "Error"], rows, 1)


def _bandwidths(results: Results) -> str:
    rows = [
        (case.bandwidth, run.cycles, f"{run.dram_bytes / (case.bandwidth * run.cycles):.0%}")
        for case in _SWEEP
        if (run := results[case])
    ]
    return _table(["Bytes a cycle", "Cycles", "Bytes moved / (bandwidth x cycles)"], rows, 0)


def _splits(results: Results) -> str:
    rows = [
        (
            f"{case.phase}, {case.tokens}",
            "yes" if case.rewrite else "no",
            *results[case].split.values(),
            results[case].cycles,
        )
        for plain in _PLAIN
        for case in (replace(plain, rewrite=True), plain)
    ]
    kinds = [kind.capitalize() for kind in results[DECODE].split]
    return _table(["Step", "Rewrite", *kinds, "All cycles"], rows, 2)


def page(results: Results) -> str:
    def change(case: Scenario, **changes: int) -> str:
        return f"{results[replace(case, **changes)].cycles / results[case].cycles - 1:+.1%}"

    saving = results[DECODE].cycles * PREFILL.tokens / results[PREFILL].cycles
    return f"""# Prefill and decode in one GPT-2 block

<!-- `make gpt2` writes this page from examples/networks/gpt2_page.py. -->

Decoding one token takes **{saving:.0f} times** the cycles that a token takes in a prefill of \
{PREFILL.tokens}. Each
weight crosses the DRAM bus once a step, and occupies a core for one cycle, whether it then serves
one lane or all {_M1.lanes}.

The block is the first of [distilgpt2](https://huggingface.co/distilbert/distilgpt2), with its real
weights, on English text, [compiled](transformers.md) for the `m1` preset. Prefill starts with no
cache. Decode starts with {CACHED} tokens in the KV cache, and also writes the new keys and values.

`make gpt2` makes every figure here. Cycles, MACs and bytes are the RTL's own counters, under the
default [DRAM model](cosimulation.md), and each run equals the golden model bit for bit. They
describe this design, not an M1.

![Roofline of the block; decode points are labelled with their tokens a step](gpt2-roofline.svg)

This model's ridge is {2 * _LANES // _BUS} operations a byte: {2 * _LANES} a cycle, over a bus of \
{_BUS} bytes. The M1's published
11 TOPS and 68 GB/s put its ridge at {M1_RIDGE}.

## FP16

{_steps(results, int8=False)}

"Lanes busy" is useful MACs / ({_LANES} x cycles). Tokens a second are for this one block, at an
assumed clock. "Error" is the RMS error against onnxruntime's float32 over the RMS value, for the
worst of the output, the keys and the values. The tolerance is {TOLERANCES[False]:.0%}.

## INT8

The four linear layers have int8 weights with a scale for each channel, and uint8 inputs whose
ranges come from another text. Norms, softmax and the two attention products stay FP16. A lane does
two 8-bit MACs a cycle, so "lanes busy" can reach 200%. The error is against the unquantised float32
block, and the tolerance is {TOLERANCES[True]:.0%}.

{_steps(results, int8=True)}

## Idle lanes or DRAM?

At the default bus the two limits coincide: {_M1.cores} cores take one FP16 weight each a cycle, \
which is {_BUS}
bytes. Changing the bandwidth separates them. This is the decode of one token in FP16; the last
row has a bus twice as wide.

{_bandwidths(results)}

Half the bandwidth changes decode's cycles by {change(DECODE, bandwidth=_BANDWIDTHS[0])}, and \
double the bandwidth by {change(DECODE, bandwidth=_BANDWIDTHS[2])}. So a
slower memory would limit decode, and a faster one would leave it limited by idle lanes. Only more
tokens a step relieve both.

## Without the rewrite

With `--no-rewrite`, tensors return to [tokens, features] after every layer, so each matmul has a
transposing copy on both sides. These are FP16 cycles by kind of task. "Kernel writes" is the copy
of an attention operand to scratch, and "products" are the tasks that load it back as a kernel.

{_splits(results)}

Leaving out the rewrite changes the cycles by {change(PREFILL, rewrite=False)} for a prefill of \
{PREFILL.tokens}, and by {change(DECODE, rewrite=False)} for one
decoded token. With a single column there is little to transpose, and the difference comes from
the layouts that the compiler picks for the cache.
"""
