import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def corpus():
    """The folder of reference files, which are other people's and are not part of the project."""
    if not os.environ.get("ANESIM_CORPUS"):
        pytest.skip("ANESIM_CORPUS does not name the reference files")
    return Path(os.environ["ANESIM_CORPUS"])


@pytest.fixture(scope="session", autouse=True)
def importable_jobs(request):
    """Simulators import the jobs that these tests send them, by this path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(request.config.rootpath)
        yield


@pytest.fixture
def anesim(tmp_path):
    """Runs the command in a process of its own, in an empty folder."""

    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "ane_cli", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
