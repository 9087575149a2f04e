"""Finds the programs that the other packages run, and says how to get what is missing."""

import os
import shutil
import sys
from pathlib import Path

from ane_golden.errors import ToolError


def search_path() -> str:
    """PATH with this Python's own folder first, so that an environment needs no activation."""
    return os.environ.get("ANESIM_TOOL_PATH") or os.pathsep.join(
        [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]
    )


def tool_environment() -> dict[str, str]:
    """The environment for a tool, without the job server of any `make` that started us."""
    inherited = {k: v for k, v in os.environ.items() if k not in ("MAKEFLAGS", "MFLAGS")}
    return inherited | {"PATH": search_path()}


def find_tool(name: str) -> Path | None:
    found = shutil.which(name, path=search_path())
    return None if found is None else Path(found).absolute()


def require_tool(name: str, remedy: str) -> Path:
    if (found := find_tool(name)) is None:
        raise ToolError(f"{name} was not found: {remedy}")
    return found


def install_hint(extra: str | None = None) -> str:
    """How to install the project, with the optional dependencies called `extra`."""
    target = "." if extra is None else f'".[{extra}]"'
    return f"in a clone of this project, run `pip install {target}`"


def missing_extra(what: str, extra: str, error: ImportError) -> ToolError:
    return ToolError(
        f"{what} needs {error.name or extra}, which is not installed: {install_hint(extra)}"
    )
