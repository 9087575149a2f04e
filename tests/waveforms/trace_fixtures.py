from dataclasses import replace

import numpy as np
import pytest

import ane_cosim
from ane_cosim.session import engine_design
from ane_golden import Builder, Format, tables
from ane_hdl.config import PRESETS


@pytest.fixture(scope="session")
def chain():
    """Task 0 has a bias, a table and one sum that saturates; 1 is planar; 2 is 8-bit."""
    rng = np.random.default_rng(0)
    builder = Builder()
    source, middle = builder.input("x", (1, 2, 3, 4)), builder.l2((1, 2, 2, 3))
    weights = rng.uniform(0.25, 1, size=(2, 2, 2, 2))
    weights[1, 0, 1, 1] = 2
    builder.convolve(
        source, middle, weights / [[[[4]]], [[[1]]]], bias=[0.5, -1], activation=tables.tanh()
    )
    whole = builder.scratch(middle.shape, format=Format.INT8)
    builder.elementwise(middle, None, whole, scale=100)
    kernel = rng.integers(-9, 10, (3, 2, 1, 1))
    builder.convolve(whole, builder.output("y", (1, 3, 2, 3)), kernel, bias=[7, -8, 9], active_ne=0)
    x = rng.normal(size=source.shape)
    x[0, 0, 2, 3] = 20000
    return builder.program(), [x]


@pytest.fixture(scope="session")
def two_cores():
    """A configuration, and a design whose MAC array Verilator compiles by itself, as in `m1`."""
    config = replace(PRESETS["tiny"], cores=2, bus_bytes=8, max_drain=2)
    design = replace(engine_design(config), shared_modules=("ane_mac_array",), optimisation="-O0")
    return config, design


@pytest.fixture(scope="session")
def traced(chain, tmp_path_factory):
    """Runs the chain once for each set of arguments. Returns the trace's path and the result."""
    done = {}

    def run(simulator="icarus", scope="all", name="chain.vcd", **options):
        key = (simulator, scope, name, *options.items())
        if key not in done:
            path = tmp_path_factory.mktemp("trace") / name
            waves = ane_cosim.Tracing(path, scope, **options)
            done[key] = (
                path,
                ane_cosim.run(
                    *chain, PRESETS["tiny"], simulator=simulator, waves=waves, seconds=300
                ),
            )
        return done[key]

    return run


@pytest.fixture
def waves(tmp_path, monkeypatch, capsys):
    """Runs `anesim waves` in this process, and returns what it printed."""
    import ane_cli as cli

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("warnings.showwarning", None)

    def run(*arguments, status=0):
        monkeypatch.setattr("sys.argv", ["anesim", "waves", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = capsys.readouterr()
        assert stop.value.code == status, printed
        return printed.out + printed.err

    return run
