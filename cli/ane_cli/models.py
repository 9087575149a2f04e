"""What `compile`, `run` and `profile` share: a model's options, and its placement report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cli.files import read_inputs
from ane_compiler import PlacementError, require_onnx
from ane_compiler.errors import printable
from ane_golden import InputError
from ane_golden.fp16 import Array

if TYPE_CHECKING:
    from ane_compiler import CompiledModel, NodePlacement, Placement

Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="Fix one of a model's free dimensions."),
]
AllowHost = Annotated[
    bool,
    typer.Option("--allow-host", help="Run in onnxruntime the nodes that the engine cannot."),
]
Calibrate = Annotated[
    bool,
    typer.Option("--calibrate", help="Rescale a model's sums to suit the inputs given."),
]
Rewrite = Annotated[
    bool,
    typer.Option(help="Keep a transformer channels first, not transposed at each matmul."),
]


def compile_file(
    path: Path,
    arguments: Sequence[str] | None,
    dims: Sequence[str] | None,
    *,
    l2_bytes: int,
    allow_host: bool,
    calibrate: bool,
    rewrite: bool,
    as_json: bool,
) -> tuple["CompiledModel", dict[str, Array]]:
    """The compiled model, and the arrays that `arguments` name."""
    require_onnx()
    from ane_compiler.compile import compile_model, input_names, read_model

    sizes = dict(map(_parse_dimension, dims or ()))
    model = read_model(path)
    arrays = read_inputs(arguments or [], input_names(model))
    if calibrate and not arrays:
        raise InputError("--calibrate needs example inputs: give them with -i")
    with _reporting_refusals(as_json):
        compiled = compile_model(
            model,
            arrays,
            dims=sizes,
            l2_bytes=l2_bytes,
            allow_host=allow_host,
            calibrate=calibrate,
            rewrite=rewrite,
        )
    return compiled, arrays


def refuse_model_options(path: Path, *given: object) -> None:
    if any(given):
        raise InputError(
            f"{path} is a compiled program: --allow-host, --dim, --calibrate and --no-rewrite "
            "are for .onnx and .mlpackage models"
        )


@contextmanager
def _reporting_refusals(as_json: bool) -> Iterator[None]:
    try:
        yield
    except PlacementError as error:
        if as_json:
            print(dumps({"placement": error.placement.as_json()}))
        raise


def _parse_dimension(argument: str) -> tuple[str, int]:
    name, _, size = argument.rpartition("=")
    if not (name and size.isascii() and size.isdigit() and len(size) < 10):
        raise InputError(f"--dim takes a name and a size, as in batch=1, not {argument!r}")
    return name, int(size)


def print_placement(placement: "Placement") -> None:
    from ane_cli.terminal import new_table, print_table
    from ane_compiler.placement import Status

    table = new_table("node", "operator", "placement")
    for node in placement.nodes:
        if node.status not in (Status.CONSTANT, Status.UNUSED):
            lines = [_describe(node, placement), *node.notes]
            cell = "\n".join(map(printable, lines))
            table.add_row(printable(node.name), printable(node.operator), cell)
    print_table(table)
    counts = Counter(node.status for node in placement.nodes)
    print(
        f"\n{len(placement.tasks)} task(s) for {len(placement.nodes)} node(s); not listed: "
        f"{counts[Status.CONSTANT]} folded into constants, {counts[Status.UNUSED]} unused."
    )
    for line in remarks(placement):
        print(printable(line))


def remarks(placement: "Placement") -> list[str]:
    from ane_compiler.placement import SCOPE, Status

    hosted = sum(node.status is Status.HOST for node in placement.nodes)
    share = f"On the host: {hosted} node(s), with {placement.host_share:.3%} of the operations."
    warnings = [f"Warning: {warning}." for warning in placement.warnings]
    return [share if hosted else "Nothing runs on the host.", *warnings, SCOPE]


def _describe(node: "NodePlacement", placement: "Placement") -> str:
    if node.constraint:
        return f"HOST: {node.constraint}. Rewrite: {node.rewrite}."
    if not node.tasks:
        return "no task: it cancels, or strides express it"
    if node.status == "fused":
        return f"fused into {_numbers(node.tasks)}"
    roles = groupby(node.tasks, key=lambda task: placement.tasks[task].role)
    return "; ".join(f"{_numbers(list(tasks))}: {role}" for role, tasks in roles)


def _numbers(tasks: Sequence[int]) -> str:
    if len(tasks) == 1:
        return f"task {tasks[0]}"
    if tasks[-1] - tasks[0] == len(tasks) - 1:
        return f"tasks {tasks[0]}-{tasks[-1]}"
    return f"tasks {', '.join(map(str, tasks))}"
