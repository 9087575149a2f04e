"""Finds and runs Yosys, nextpnr and ecppack: native ones if there are any, or YoWASP's."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ane_cosim.progress import Progress
from ane_cosim.sim.process import Child
from ane_cosim.sim.tools import find_synthesis_tool
from ane_golden import InputError

TOOL_SECONDS = 6 * 3600


class Toolchain:
    """`flow.Tools`. It looks for every tool at once, so that a lack shows early."""

    def __init__(self, folder: Path, names: list[str], progress: Progress) -> None:
        self.folder = folder
        self.paths = {name: find_synthesis_tool(name) for name in names}
        self._progress = progress

    def run(self, tool: str, *arguments: str) -> None:
        path = self.paths[tool]
        self._progress.stage(f"Building with {path.name}")
        child = Child([path, *arguments], self.folder)
        status = child.finish(TOOL_SECONDS)
        if status is None:
            raise child.failure(f"{path.name} did not finish in {TOOL_SECONDS} s")
        if status:
            raise child.failure(f"{path.name} failed")


@contextlib.contextmanager
def toolchain(
    names: list[str], keep: Path | None, progress: Progress | None
) -> Iterator[Toolchain]:
    """Tools that work in a temporary folder, or in a new folder inside `keep`, which stays."""
    with tempfile.TemporaryDirectory(prefix="anesim-synth-") as scratch:
        tools = Toolchain(Path(scratch), names, progress or Progress())
        if keep is not None:
            try:
                keep.mkdir(parents=True, exist_ok=True)
                tools.folder = Path(tempfile.mkdtemp(prefix="run-", dir=keep))
            except OSError as error:
                raise InputError(f"cannot write in {keep}: {error.strerror}") from None
        yield tools
