"""Opens a trace as bytes of VCD, whether it is plain, gzip or FST."""

import contextlib
import gzip
import io
import subprocess
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from ane_golden import InputError, ToolError, atomic_path
from ane_golden.tools import require_tool

_BLOCK_BYTES = 1 << 20
_GZIP_MAGIC = b"\x1f\x8b"


def fst_tool(name: str) -> str:
    return str(require_tool(name, "FST needs it. Install GTKWave, or use .vcd.gz"))


def is_fst(path: Path) -> bool:
    return path.suffix.lower() == ".fst"


def companion(trace: Path, suffix: str) -> Path:
    """`run.vcd` has `run.vcd.gtkw`, and still has it once it is compressed to `run.vcd.gz`."""
    return trace.with_name(trace.name.removesuffix(".gz") + suffix)


def read_blocks(path: Path, progress: Callable[[float], None] | None = None) -> Iterator[bytes]:
    """Raises EOFError after the last good block of a compressed file that is cut short."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"cannot read {path}: it is not a file, and a trace is read twice")
        with path.open("rb") as raw:
            size = max(path.stat().st_size, 1)
            if is_fst(path):
                yield from _fst_blocks(path)
                return
            packed = raw.peek(2).startswith(_GZIP_MAGIC)
            stream: io.BufferedIOBase = gzip.GzipFile(fileobj=raw) if packed else raw
            # `read` would lose the good bytes before a break in the compressed stream.
            while block := stream.read1(_BLOCK_BYTES):
                yield block
                if progress:
                    progress(raw.tell() / size)
    except (zlib.error, gzip.BadGzipFile):
        raise EOFError from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _fst_blocks(path: Path) -> Iterator[bytes]:
    command = [fst_tool("fst2vcd"), "-f", str(path.resolve())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout is not None
        try:
            while block := child.stdout.read(_BLOCK_BYTES):
                yield block
            if child.wait():
                raise EOFError
        finally:
            child.kill()


@contextlib.contextmanager
def create(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    """Takes VCD, and stores it atomically in the format that the suffix names."""
    with atomic_path(path) as staging:
        if is_fst(path):
            with tempfile.NamedTemporaryFile(prefix="anesim-", suffix=".vcd") as plain:
                yield plain
                plain.flush()
                command = [fst_tool("vcd2fst"), "-v", plain.name, "-f", str(staging)]
                if subprocess.run(command, capture_output=True, check=False).returncode:
                    raise ToolError(f"vcd2fst could not write {path}: use .vcd.gz")
        else:
            with staging.open("wb") as file:
                if path.suffix.lower() == ".gz":
                    with gzip.GzipFile("", "wb", 3, file, mtime=0) as packed:
                        yield packed
                else:
                    yield file
