import subprocess

import pytest

from ane_golden.tools import tool_environment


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
