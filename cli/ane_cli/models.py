"""What the commands that take a model share: its options, and its placement report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from json import dumps
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from ane_cli.files import check_outside, read_inputs
from ane_compiler import PlacementError, is_model, is_saved_model, require_onnx
from ane_golden import InputError, load_program
from ane_golden.errors import printable
from ane_golden.fp16 import Array
from ane_hdl.config import Config

if TYPE_CHECKING:
    from ane_compiler import CompiledModel, NodePlacement, Placement
    from ane_cosim.models.following import Runnable

ProgramOrModel = Annotated[
    Path, typer.Argument(metavar="PROGRAM|MODEL", help="An .anec or .hwx; an .onnx or .mlpackage.")
]
Dims = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="Fix one of a model's free dimensions."),
]
AllowHost = Annotated[
    bool,
    typer.Option("--allow-host", help="Run in onnxruntime the nodes that the engine cannot."),
]
Host = Annotated[
    list[str] | None,
    typer.Option(metavar="NODE", help="Run this node in onnxruntime; * and ? match names."),
]
SingleTable = Annotated[
    bool,
    typer.Option(
        "--single-table",
        help="SiLU, GELU and their kin as one table, as Apple does: fewer tasks, larger error.",
    ),
]
Calibrate = Annotated[
    bool,
    typer.Option("--calibrate", help="Rescale a model's sums to suit the inputs given."),
]
Rewrite = Annotated[
    bool,
    typer.Option(help="Keep a transformer channels first, not transposed at each matmul."),
]


class WeightFormat(StrEnum):
    FP16 = "fp16"
    INT8 = "int8"
    PALETTE4 = "palette4"


Weights = Annotated[
    WeightFormat | None,
    typer.Option(help="How to store a model's weights. By default, as they came."),
]


@dataclass(frozen=True)
class ModelOptions:
    dims: Sequence[str] | None = None
    allow_host: bool = False
    host: Sequence[str] | None = None
    calibrate: bool = False
    rewrite: bool = True
    single_table: bool = False
    weights: WeightFormat | None = None
    state: bool = False


def compile_file(
    path: Path,
    arguments: Sequence[str] | None,
    options: ModelOptions,
    *,
    config: Config,
    writing: Sequence[Path | None],
    as_json: bool,
) -> tuple["CompiledModel", dict[str, Array]]:
    """The compiled model, and the arrays that `arguments` name."""
    require_onnx()
    from ane_compiler.compile import compile_model, read_model

    sizes = dict(map(_parse_dimension, options.dims or ()))
    model = read_model(path)
    check_outside(writing, model.files)
    arrays = read_inputs(arguments or [], [value.name for value in model.inputs])
    if options.calibrate and not arrays:
        raise InputError("--calibrate needs example inputs: give them with -i")
    with _reporting_refusals(as_json):
        compiled = compile_model(
            model,
            arrays,
            dims=sizes,
            config=config,
            allow_host=options.allow_host,
            host=options.host or (),
            calibrate=options.calibrate,
            rewrite=options.rewrite,
            single_table=options.single_table,
            weights=options.weights.value if options.weights else None,
            states=options.state,
        )
    return compiled, arrays


def open_file(
    path: Path,
    arguments: Sequence[str] | None,
    options: ModelOptions,
    *,
    config: Config,
    writing: Sequence[Path | None],
    as_json: bool,
) -> tuple["Runnable", dict[str, Array]]:
    """As `compile_file`, but a saved model or a program is loaded."""
    subject: Runnable
    if is_saved_model(path):
        from ane_compiler import load_model

        subject = load_model(path)
        names = list(subject.interface.inputs)
    elif is_model(path):
        return compile_file(
            path, arguments, options, config=config, writing=writing, as_json=as_json
        )
    else:
        subject = load_program(path)
        names = [port.name for port in subject.inputs]
    # A saved model's host parts were allowed when it was compiled; saying so again does no harm.
    if options != ModelOptions(allow_host=options.allow_host and is_saved_model(path)):
        raise InputError(
            f"{path} is a compiled program: --allow-host, --host, --dim, --calibrate, "
            "--weights, --single-table and --no-rewrite are for .onnx and .mlpackage models"
        )
    return subject, read_inputs(arguments or [], names)


def parse_share(option: str, text: str | None, largest: float = 0.99) -> float | None:
    """A fraction, or a percentage: with a sign, or too large to be meant as a fraction."""
    if text is None:
        return None
    try:
        value = float(text.removesuffix("%"))
    except ValueError:
        value = -1
    if not 0 <= value <= 200:
        raise InputError(f"{option} takes a fraction or a percentage, as in 0.5 or 50%")
    return value / 100 if text.endswith("%") or value > largest else value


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
    if hosted and placement.uncounted:
        share += f" That leaves out {placement.uncounted} node(s) whose work depends on the data."
    warnings = [f"Warning: {warning}." for warning in placement.warnings]
    if errors := placement.weight_errors:
        warnings.insert(
            0,
            f"The weights of {len(errors)} layer(s) are stored compressed, which moves them by "
            f"{fmean(errors):.2%} (RMS) on average and {max(errors):.2%} at most.",
        )
    return [share if hosted else "Nothing runs on the host.", *warnings, SCOPE]


def _describe(node: "NodePlacement", placement: "Placement") -> str:
    if node.follows:
        return f"HOST: it follows {node.follows!r}."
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
