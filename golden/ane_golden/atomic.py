"""Writing a file so that it appears whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ane_golden.errors import InputError


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds.

    It keeps the suffix, for writers that choose a format by it. Missing folders are created.
    """
    target = Path(path)
    temporary = None
    try:
        if target.is_dir():
            raise InputError(f"cannot write {path}: it is a folder; name a file")
        if target.exists() and not target.is_file():
            yield target  # a device or a pipe must be written, not replaced
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".partial-{secrets.token_hex(6)}{Path(path).suffix}")
        yield temporary
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary is not None:
            with suppress(OSError):
                temporary.unlink()


def write_atomically(path: str | os.PathLike[str], content: bytes | str) -> None:
    """Write bytes, or text as UTF-8."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
