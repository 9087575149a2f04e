"""The options that choose the hardware and its simulator, shared by the commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from ane_cosim.sim.tools import SimulatorName
from ane_hdl.config import MAX_LANES, PRESETS, Config, ConfigError

DEFAULT_PRESET = "small"

Preset = Annotated[
    str | None,
    typer.Option(
        metavar="|".join(PRESETS), help=f"The engine's size; {DEFAULT_PRESET} by default."
    ),
]
Cores = Annotated[int | None, typer.Option(metavar="N", help="Instead of the preset's: 1 to 16.")]
Lanes = Annotated[
    int | None,
    typer.Option(metavar="N", help=f"Instead of the preset's: a power of two, 4 to {MAX_LANES}."),
]
Sim = Annotated[SimulatorName | None, typer.Option(help="By default, the first that is installed.")]
Verilog = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Your modules, in place of ours of the same names."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def configure(preset: str | None, cores: int | None, lanes: int | None) -> Config:
    preset = DEFAULT_PRESET if preset is None else preset
    if preset not in PRESETS:
        raise ConfigError(f"no preset is called {preset!r}: use {', '.join(PRESETS)}")
    sizes: dict[str, Any] = {"cores": cores, "lanes": lanes}
    return replace(PRESETS[preset], **{k: v for k, v in sizes.items() if v is not None})
