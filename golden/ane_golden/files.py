"""Loading and saving programs. A file's content, not its name, says which format it has."""

import os
from pathlib import Path

from ane_golden.anec import HEADER_SIZES, anec_parts, read_anec
from ane_golden.atomic import atomic_path
from ane_golden.errors import InputError, LimitError, ProgramError
from ane_golden.hwx import MAGIC, read_hwx
from ane_golden.hwx_writer import write_hwx
from ane_golden.limits import MAX_FILE_BYTES, check_limit
from ane_golden.program import Program
from ane_golden.regmap.modes import Generation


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


def save_program(
    program: Program, path: str | os.PathLike[str], *, header_bytes: int = HEADER_SIZES[0]
) -> None:
    """Write a program atomically: the M1's as .anec, and the M4's as .hwx.

    An .anec file for the Linux driver's libane needs `header_bytes=0x800`.
    """
    wants_anec = Path(path).suffix.lower() in (".anec", ".ane") or header_bytes != HEADER_SIZES[0]
    as_hwx = program.generation == Generation.M4 and not wants_anec
    parts = [write_hwx(program)] if as_hwx else anec_parts(program, header_bytes)
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        file.writelines(parts)
