import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ane_golden import convolution, save_program

pytest_plugins = ["trace_fixtures"]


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


@pytest.fixture
def conv():
    """A small program, and an input for it."""
    rng = np.random.default_rng(0)
    program = convolution((3, 4, 5), rng.normal(size=(4, 3, 3, 3)), rng.normal(size=4), padding=1)
    return program, rng.normal(size=(3, 4, 5)).astype(np.float16)


@pytest.fixture
def conv_files(conv, tmp_path):
    save_program(conv[0], tmp_path / "conv.anec")
    np.save(tmp_path / "x.npy", conv[1])
    return ["conv.anec", "-i", "x.npy", "-o", "out.npz"]
