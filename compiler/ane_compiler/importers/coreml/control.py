"""Core ML's loops, branches and states. A program has none, so they are written out."""

from collections.abc import Sequence
from typing import Any

from ane_compiler.importers.coreml.translation import Translation, Untranslatable, translates

MAX_ITERATIONS = 1024


def _run(t: Translation, block: Any, values: Sequence[str], suffix: str) -> list[str]:
    outer, t.suffix = t.suffix, f"{t.suffix}:{suffix}"
    try:
        t.names |= dict(zip(block.inputs, values, strict=True))
        t.block(block.operations)
    finally:
        t.suffix = outer
    return [t.tensor(var) for var in block.outputs]


@translates("while_loop")
def _loop(t: Translation, op: Any) -> list[str]:
    condition, body = op.blocks
    values = [t.tensor(var) for var in op.loop_vars]
    for turn in range(MAX_ITERATIONS + 1):
        again = t.known(*_run(t, condition, values, f"test{turn}"))
        if again is None:
            raise Untranslatable("a program is a fixed chain, and this loop's length is not fixed")
        if not again.all():
            return values
        values = _run(t, body, values, f"turn{turn}")
    raise Untranslatable(f"the compiler writes out at most {MAX_ITERATIONS} turns of a loop")


@translates("cond")
def _branch(t: Translation, op: Any) -> list[str]:
    from coremltools.converters.mil.mil.types import is_state

    if (taken := t.known(op.pred)) is not None:
        return _run(t, op.blocks[0 if taken.all() else 1], [], "taken")
    for first, second in zip(*(block.outputs for block in op.blocks), strict=True):
        if t.shape(first) != t.shape(second):
            raise Untranslatable("its branches give different shapes")
    before = {var: name for var, name in t.names.items() if is_state(var.sym_type)}
    branches, states = [], []
    for i, block in enumerate(op.blocks):
        t.names |= before
        branches.append(_run(t, block, [], f"branch{i}"))
        states.append([t.names[var] for var in before])
    test = t.add("Squeeze", op.pred)
    for var, first, second in zip(before, *states, strict=True):
        t.names[var] = first if first == second else t.add("Where", test, first, second)
    return [t.add("Where", test, *pair) for pair in zip(*branches, strict=True)]


@translates("read_state")
def _read_state(t: Translation, op: Any) -> str:
    return t.tensor(op.input)


@translates("coreml_update_state")
def _update_state(t: Translation, op: Any) -> str:
    t.names[op.state] = t.tensor(op.inputs["value"])
    return t.names[op.state]
