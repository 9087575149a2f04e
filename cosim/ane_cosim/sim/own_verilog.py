"""A user's Verilog modules, in place of ours of the same names."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ane_golden import InputError

MAX_BYTES = 64 << 20
_NOT_CODE = re.compile(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
_MODULE = re.compile(r"\bmodule\s+(\w+)")


def _read(path: Path) -> tuple[str, set[str]]:
    """A file's text, and the modules that it defines."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES >> 20} MiB for a Verilog file")
    text = data.decode("utf-8-sig", errors="replace")
    return text + "\n", set(_MODULE.findall(_NOT_CODE.sub(" ", text)))


def substitute(modules: Mapping[str, str], paths: Sequence[Path]) -> dict[str, str]:
    """`modules` without those that the files define, and with the files. The top stays."""
    files = [_read(path) for path in paths]
    replaced = {name for _, names in files for name in names} & set(list(modules)[1:])
    if not replaced:
        return dict(modules)
    kept = {name: text for name, text in modules.items() if name not in replaced}
    return kept | {f"own_{index}": text for index, (text, _) in enumerate(files)}


def replaced_modules(modules: Mapping[str, str], paths: Sequence[Path]) -> list[str]:
    """Those that the files replace. Replacing none is refused: the benches would pass on ours."""
    top = next(iter(modules))
    if any(top in _read(path)[1] for path in paths):
        raise InputError(f"{top} cannot be replaced: give only the modules inside it")
    if replaced := sorted(modules.keys() - substitute(modules, paths).keys()):
        return replaced
    raise InputError(
        "the Verilog defines no module of the engine: name yours after the one that it replaces, "
        "such as ane_lane; `anesim export` writes them all"
    )
