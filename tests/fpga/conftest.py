import os
import subprocess
import sys

import pytest

from ane_cosim.sim.tools import tool_environment


@pytest.fixture(scope="session")
def tool():
    """Runs a command that must end with `status`, or if that is None, fail. Returns its output."""

    def run(*command, cwd, status=0):
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=tool_environment(),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert done.returncode if status is None else done.returncode == status, done.stdout[-4000:]
        return done.stdout

    return run


@pytest.fixture
def anesim(tmp_path):
    def run(*arguments, status=0, **variables):
        done = subprocess.run(
            [sys.executable, "-m", "ane_cosim.cli", *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=1800,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
