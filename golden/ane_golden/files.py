"""Loading and saving programs. A file's content, not its name, says which format it has."""

import os
from pathlib import Path

from ane_golden.anec import read_anec, write_anec
from ane_golden.atomic import write_atomically
from ane_golden.errors import InputError, LimitError, ProgramError
from ane_golden.hwx import MAGIC, read_hwx
from ane_golden.limits import MAX_FILE_BYTES, check_limit
from ane_golden.program import Program


def parse_program(data: bytes) -> Program:
    """Read the bytes of an .anec or .hwx file."""
    return read_hwx(data) if data.startswith(MAGIC) else read_anec(data)


def load_program(path: str | os.PathLike[str]) -> Program:
    """Read an .anec or .hwx file."""
    file = Path(path)
    try:
        if file.exists() and not file.is_file():
            raise InputError(f"{path} is not a regular file; name an .anec or .hwx program")
        check_limit("bytes in the file", file.stat().st_size, MAX_FILE_BYTES)
        return parse_program(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    except (ProgramError, LimitError) as error:
        raise type(error)(f"{path}: {error}") from error


def save_program(program: Program, path: str | os.PathLike[str]) -> None:
    """Write an .anec file, atomically."""
    write_atomically(path, write_anec(program))
