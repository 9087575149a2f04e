"""Describes what the installed version offers. `record.py` stores a release's answer."""

import dataclasses
import enum
import importlib
import inspect
import re
import typing

import typer

from ane_cosim.cli import app
from ane_cosim.fpga import Unit
from ane_golden import Task
from ane_golden.regmap import host, task
from ane_hdl import PRESETS, emit

# Each module's `__all__`, or the names that the docs and the examples used.
MODULES = {
    "ane_compiler": None,
    "ane_cosim": None,
    "ane_cosim.cli": ["app", "main"],
    "ane_cosim.cli.models": ["print_placement"],
    "ane_cosim.cli.terminal": ["TerminalProgress", "show_progress"],
    "ane_cosim.fpga": None,
    "ane_cosim.models": None,
    "ane_cosim.models.roofline": ["Point", "roofline_svg"],
    "ane_golden": None,
    "ane_golden.fp16": ["operand"],
    "ane_golden.generator": None,
    "ane_golden.limits": None,
    "ane_golden.regmap.modes": ["Symmetry", "TableShape"],
    "ane_golden.tables": None,
    "ane_hdl": None,
    "ane_hdl.config": ["PRESETS", "Config", "ConfigError"],
    "ane_hdl.verilog": None,
    "ane_waveforms": None,
}


def python_names():
    """Each name's parameters, or an enum member's value, or None."""
    found = {}
    for path, names in MODULES.items():
        module = importlib.import_module(path)
        for name in names or getattr(module, "__all__", None) or _defined_in(module):
            value = getattr(module, name)
            found[f"{path}:{name}"] = _describe(value)
            for member in _members(value) if inspect.isclass(value) else ():
                found[f"{path}:{name}.{member}"] = _describe(getattr(value, member, None))
    return found


def _defined_in(module):
    return [
        name
        for name, value in vars(module).items()
        if name[0] != "_"
        and (
            getattr(value, "__module__", None) == module.__name__
            or re.search(rf"(?m)^{name}\b.* = ", inspect.getsource(module))
        )
    ]


def _members(cls):
    names = set(getattr(cls, "__members__", ()))
    if cls is Task:
        fields = (field.name for register in task.REGISTERS for field in register.fields)
        names |= {name for name in fields if hasattr(Task(), name)}
    for base in (base for base in cls.__mro__ if base.__module__.startswith("ane_")):
        names |= {*vars(base), *inspect.get_annotations(base)}
        names |= set(re.findall(r"\bself\.(\w+)", inspect.getsource(base)))
    return sorted(name for name in names if name[0] != "_")


def _describe(value):
    if isinstance(value, enum.Enum):
        return {"value": value.value}
    if inspect.isclass(value) and inspect.isfunction(value.__init__):
        return None if issubclass(value, enum.Enum) else _parameters(value)
    return _parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else None


def _parameters(function):
    positional, keywords, required = [], [], []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            for options in typing.get_args(parameter.annotation):
                keywords += list(options.__annotations__) if typing.is_typeddict(options) else []
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            (keywords if parameter.kind is parameter.KEYWORD_ONLY else positional).append(name)
            required += [name] * (parameter.default is parameter.empty)
    return {"positional": positional, "keywords": keywords, "required": required}


def commands(command=None, path="anesim"):
    """Each command's parameters, in the form of a function's."""
    command = command or typer.main.get_command(app)
    positional, keywords, required = [], [], []
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            name = f"argument {len(positional) + 1}"
            positional.append(name)
        else:
            name = parameter.opts[0]
            keywords += [*parameter.opts, *parameter.secondary_opts]
        required += [name] * parameter.required
    found = {path: {"positional": positional, "keywords": keywords, "required": required}}
    for name, below in getattr(command, "commands", {}).items():
        found |= commands(below, f"{path} {name}")
    return found


def ports():
    """Of each exported unit, at the `tiny` preset: its top module, and each port's declaration."""
    found = {}
    for unit in Unit:
        top, text = next(iter(emit(unit.block(PRESETS["tiny"])).items()))
        declared = re.findall(r"(?m)^ +(input|output) (?:wire|reg) (\[\d+:0\] )?(\w+)", text)
        found[f"{unit} {top}"] = {name: f"{way} {bits}".strip() for way, bits, name in declared}
    return found


def registers():
    """Each field's address, repeat count, lowest bit and width."""
    maps = {
        "host": host.MANAGER_REGISTERS,
        "queue": host.QUEUE_REGISTERS,
        "header": task.HEADER,
        "task": task.REGISTERS,
    }
    found = {
        f"{space} {register.name}.{field.name}": [
            register.address,
            register.count,
            field.lsb,
            field.width,
        ]
        for space, declared in maps.items()
        for register in declared
        for field in register.fields
    }
    strides = ("QUEUES", "QUEUE_BASE", "QUEUE_STRIDE", "EVENT_LINES", "EVENT_STRIDE")
    return found | {f"host {name}": getattr(host, name) for name in strides}


def presets():
    return {name: dataclasses.asdict(config) for name, config in PRESETS.items()}
