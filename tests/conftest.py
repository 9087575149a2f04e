import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of reference files, which are other people's and are not part of the project."""
    if not os.environ.get("ANESIM_CORPUS"):
        pytest.skip("ANESIM_CORPUS does not name the reference files")
    return Path(os.environ["ANESIM_CORPUS"])
