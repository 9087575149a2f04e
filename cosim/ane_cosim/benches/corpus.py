"""The optional folder of reference files, which are other people's and are not shipped."""

import os
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("ANESIM_CORPUS", ""))
_GIVEN = bool(os.environ.get("ANESIM_CORPUS"))

needed = pytest.mark.skipif(not _GIVEN, reason="ANESIM_CORPUS does not name the reference files")


def files(pattern: str) -> list[object]:
    """Without the folder, one case, to be skipped; if it lacks the files, one that fails."""
    paths = sorted(FOLDER.glob(pattern)) if _GIVEN else []
    return [pytest.param(path, id=path.name) for path in paths or [FOLDER / "missing"]]
