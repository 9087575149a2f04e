"""The options that choose the hardware and its simulator, shared by the commands."""

import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ane_cosim.sim.tools import SimulatorName
from ane_golden import InputError
from ane_golden.regmap.choices import assignments
from ane_hdl.config import MAX_LANES, PRESETS, Config, ConfigError

DEFAULT_PRESET = "small"

Sim = Annotated[SimulatorName | None, typer.Option(help="By default, the first that is installed.")]
UnusedSim = Annotated[SimulatorName | None, typer.Option(hidden=True)]
"""For the commands that simulate nothing, but have been released with `--sim`."""
Verilog = Annotated[
    list[Path] | None,
    typer.Option(metavar="FILE", help="Your modules, in place of ours of the same names."),
]
Jobs = Annotated[
    int | None,
    typer.Option(metavar="N", help="Simulate this many stretches of tasks at a time."),
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Simulate them on this Dask cluster.")
]
Timeout = Annotated[
    float, typer.Option(metavar="SECONDS", min=0, help="The limit on simulation time.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@dataclass(frozen=True, kw_only=True)
class Chosen:
    """The engine that the options describe. Each option overrides those above it."""

    preset: Annotated[
        str | None, typer.Option(metavar="|".join(PRESETS), help="The engine to start from.")
    ] = None
    file: Annotated[
        Path | None, typer.Option("--config", metavar="FILE.toml", help="Changes to the preset.")
    ] = None
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE,...", help="Any size or feature: planar=false."),
    ] = None
    numerics: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE,...", help="Other arithmetic: fraction_bits=12."),
    ] = None
    cores: Annotated[int | None, typer.Option(metavar="N", help="1 to 16.")] = None
    lanes: Annotated[
        int | None, typer.Option(metavar="N", help=f"A power of two, 4 to {MAX_LANES}.")
    ] = None

    @property
    def sized(self) -> bool:
        """Whether anything but the numerics was given."""
        return replace(self, numerics=None) != Chosen()

    def config(self, default: str = DEFAULT_PRESET) -> Config:
        return self.preset_and_config(default)[1]

    def preset_and_config(self, default: str = DEFAULT_PRESET) -> tuple[str, Config]:
        written = self._read() if self.file else {}
        named = written.pop("preset", default)
        preset = named if self.preset is None else self.preset
        if not isinstance(preset, str) or preset not in PRESETS:
            raise ConfigError(f"no preset is called {preset!r}: use {', '.join(PRESETS)}")
        tables = {name: written.pop(name, {}) for name in ("features", "numerics")}
        for name, table in tables.items():
            if not isinstance(table, dict):
                raise ConfigError(f"{name} must be a table, [{name}], in {self.file}")
        sizes = {"cores": self.cores, "lanes": self.lanes}
        base = PRESETS[preset]
        numerics = base.numerics.changed(tables["numerics"] | assignments(*self.numerics or ()))
        return preset, replace(base, numerics=numerics).changed(
            written
            | tables["features"]
            | assignments(*self.changes or ())
            | {name: size for name, size in sizes.items() if size is not None}
        )

    def _read(self) -> dict[str, Any]:
        try:
            return tomllib.loads(Path(self.file or "").read_text("utf-8-sig"))
        except OSError as error:
            raise InputError(f"cannot read {self.file}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"{self.file} is not TOML in UTF-8: {error}") from None


def with_hardware(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces the command's `hardware: Chosen` with an option for each field of it."""

    @wraps(command)
    def wrapped(**given: Any) -> None:
        command(hardware=Chosen(**{f.name: given.pop(f.name) for f in fields(Chosen)}), **given)

    options = inspect.signature(Chosen).parameters.values()
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for own in inspect.signature(command).parameters.values()
        for parameter in (options if own.name == "hardware" else [own])
    ]
    wrapped.__dict__["__signature__"] = inspect.Signature(parameters)
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped
