import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    folder = os.environ.get("ANESIM_CORPUS")
    if not folder:
        pytest.skip("ANESIM_CORPUS does not name the reference data")
    return Path(folder)
