"""A user's Verilog modules, in place of ours of the same names."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ane_golden import InputError
from ane_hdl.verilog.ports import ports_of

MAX_BYTES = 64 << 20
OWN = "own_"
"""Starts the name under which a user's file stands among the modules."""
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_MODULE = re.compile(r"\bmodule\s+(\w+)([^;]*)")
_NAME_IN_LIST = re.compile(r"(\w+)\s*(?=[,)])")
_INITIAL_VALUE = re.compile(r"=[^,)]*")
_LANE = "ane_lane"


def as_paths(files: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """One name alone would be read as a sequence of letters."""
    return [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]


def _read(path: Path) -> tuple[str, dict[str, str]]:
    """A file's text, and the header of each module that it defines."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a Verilog file")
    text = data.decode("utf-8-sig", errors="replace")
    return text + "\n", dict(_MODULE.findall(_NOT_CODE.sub(" ", text)))


def substitute(
    modules: Mapping[str, str], paths: Sequence[Path], *, top_too: bool = False
) -> dict[str, str]:
    """`modules` without those that the files define, and with the files.

    The top stays, unless `top_too`.
    """
    files = [_read(path) for path in paths]
    replaced = {name for _, headers in files for name in headers}
    replaced &= set(list(modules)[0 if top_too else 1 :])
    if not replaced:
        return dict(modules)
    kept = {name: text for name, text in modules.items() if name not in replaced}
    return kept | {f"{OWN}{index}": text for index, (text, _) in enumerate(files)}


def replaced_modules(
    modules: Mapping[str, str], paths: Sequence[Path], *, top_too: bool = False
) -> list[str]:
    """Those that the files replace. Replacing none is refused: ours would be taken for theirs."""
    top, replaced = next(iter(modules)), set()
    for path in paths:
        headers = _read(path)[1]
        if top in headers and not top_too:
            raise InputError(f"{top} cannot be replaced: give only the modules inside it")
        for name in sorted(headers.keys() & modules.keys()):
            _check_ports(path, name, headers[name], modules[name], is_top=name == top)
            replaced.add(name)
    if replaced:
        return sorted(replaced)
    design = "the engine" if top == "ane_engine" else top
    raise InputError(
        f"the Verilog defines no module of {design}: name yours after the one that it replaces, "
        f"such as {_LANE if _LANE in modules else top}; `anesim export` writes them all"
    )


def _check_ports(path: Path, name: str, header: str, ours: str, *, is_top: bool) -> None:
    """Simulators only warn of a wrong width. Ports that a macro declares are left to them."""
    wanted = {port.name: port.width for port in ports_of(ours)}
    given = _NAME_IN_LIST.findall(_INITIAL_VALUE.sub("", _port_list(header)))
    faults = [
        f"has {port.width} bits in {port.name}, not {wanted[port.name]}"
        for port in ports_of(header)
        if port.width != wanted.get(port.name, port.width)
    ]
    if "`" not in header and (missing := [port for port in wanted if port not in given]):
        faults.append(f"lacks {_some(missing)}")
    if is_top and "`" not in header and (extra := [port for port in given if port not in wanted]):
        faults.append(f"also has {_some(extra)}")
    if not faults:
        return
    remedy = "start from the module that `anesim export` writes at this size"
    if name == _LANE and "busy2" in wanted and "busy2" not in given:
        remedy = "`--unit lane` is a smaller lane than the engine's. Start from `--unit full-lane`"
    elif name == _LANE and "busy2" in given and "busy2" not in wanted:
        remedy = "it is the engine's lane, so use `--unit full-lane`"
    raise InputError(f"{name} in {path} {faults[-1]}: {remedy}")


def _port_list(header: str) -> str:
    """The header's last parentheses, without anything bracketed inside them."""
    depth = 0
    kept: list[str] = []
    for character in header:
        depth += character in "([{"
        if depth == 1 and character == "(":
            kept.clear()
        elif depth == 1:
            kept.append(character)
        depth -= character in ")]}"
    return "".join(kept)


def _some(ports: Sequence[str]) -> str:
    more = f" and {len(ports) - 3} more" * (len(ports) > 3)
    return f"the port{'s' * (len(ports) > 1)} {', '.join(ports[:3])}{more}"
