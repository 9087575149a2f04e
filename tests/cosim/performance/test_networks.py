"""Whole networks: their cycles, the estimate of those, and simulating one in stretches."""

import json
import os
import signal
import threading
import time
from dataclasses import replace

import onnx
import pytest
from distributed import Client, LocalCluster

from ane_compiler import compile_model
from ane_cosim.models import run_model
from ane_cosim.parallel import workers
from ane_cosim.performance.networks.catalogue import NETWORKS, example_inputs
from ane_cosim.performance.networks.figures import network_figures
from ane_golden import InputError, MismatchError
from ane_golden.generator import random_case
from ane_hdl import PRESETS

SMALL = PRESETS["small"]
SMALL_NETWORKS_AT_M1 = {
    "resnet50": 10_823,
    "mobilenet": 16_507,
    "vit": 26_257,
    "whisper": 22_406,
    "resnet18": 7_448,
}
"""Cycles. A change may lower these, and must not raise them by 1%."""


def test_the_small_networks_keep_their_cycles_and_their_estimates():
    figures = list(network_figures(PRESETS["m1"], small=True, simulator="verilator"))
    cycles = {figure.name: figure.value for figure in figures}
    assert all(cycles[name] < 1.01 * most for name, most in SMALL_NETWORKS_AT_M1.items()), cycles
    for figure in figures:
        assert figure.details["estimate"] == pytest.approx(figure.value, rel=0.05)
        assert figure.details["floor"] < figure.value


def test_a_profile_that_is_an_estimate_says_so(anesim, tmp_path):
    onnx.save(NETWORKS["resnet18"].small(), tmp_path / "m.onnx")
    options = ("profile", "m.onnx", "--backend=estimate", "--preset=nano")
    text = anesim(*options, "--html=p.html", PATH="").stdout
    assert "estimated cycles" in text and "no hardware was simulated" in text
    assert "Estimated profile" in (tmp_path / "p.html").read_text()
    report = json.loads(anesim(*options, "--json").stdout)
    assert report["estimated"] and report["cycles"] == sum(x["cycles"] for x in report["layers"])


def test_a_sweep_can_use_the_estimate(anesim):
    options = "bench --backend estimate --workload conv3x3 --sweep cores=2 --sweep cores=4 --json"
    report = json.loads(anesim(*options.split()).stdout)
    two, four = (point["cycles"] for point in report["points"])
    assert report["estimated"] and two / four == pytest.approx(2, rel=0.05)
    assert "--sweep" in anesim("bench", "--workload=add", status=2).stderr


@pytest.fixture(scope="module")
def network():
    model = NETWORKS["resnet50"].small()
    compiled, inputs = compile_model(model, config=SMALL), example_inputs(model)
    return compiled, inputs, run_model(compiled, inputs, SMALL)


def assert_same(summed, serial):
    assert summed.stretches > 2 and summed.match and serial.stretches is None
    assert summed.outputs.keys() == serial.outputs.keys()
    assert all(summed.outputs[n].tobytes() == own.tobytes() for n, own in serial.outputs.items())
    assert summed.cycles == pytest.approx(serial.cycles, rel=0.005)
    assert [each.macs for each in summed.counters] == [each.macs for each in serial.counters]


def test_two_jobs_give_what_one_does(network):
    compiled, inputs, serial = network
    assert_same(run_model(compiled, inputs, SMALL, jobs=2), serial)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::ane_golden.InputWarning")
@pytest.mark.parametrize("seed", range(1, 5))
def test_random_programs_can_be_cut(seed):
    case = random_case(seed, max_steps=4)
    summed = run_model(case.program, case.inputs, SMALL, jobs=3)
    assert summed.stretches > 1
    golden = run_model(case.program, case.inputs, SMALL, backend="golden").outputs
    assert all(summed.outputs[name].tobytes() == golden[name].tobytes() for name in golden)


def test_a_wrong_byte_left_in_l2_is_found(network, monkeypatch):
    real = workers.simulate

    def with_a_wrong_expectation(stretch, *rest):
        if stretch.first == 0:
            assert len(stretch.requests) == 2
            data = stretch.changes.data.copy()
            data[-1] ^= 1
            stretch = replace(stretch, changes=stretch.changes._replace(data=data))
        return real(stretch, *rest)

    monkeypatch.setattr(workers, "simulate", with_a_wrong_expectation)
    with pytest.raises(MismatchError, match=r"stretch of tasks 0 to .*on queue 5"):
        run_model(*network[:2], SMALL, jobs=2)


def test_a_cluster_survives_losing_a_worker(network):
    compiled, inputs, serial = network
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker():
            deadline = time.monotonic() + 120
            while not killed and time.monotonic() < deadline:
                for address in [a for a, tasks in client.call_stack().items() if tasks][:1]:
                    os.kill(processes[address], signal.SIGKILL)
                    killed.append(address)
                time.sleep(0.05)

        killer = threading.Thread(target=kill_a_busy_worker)
        killer.start()
        summed = run_model(compiled, inputs, SMALL, scheduler=cluster.scheduler_address)
        killer.join()
    assert killed
    assert_same(summed, serial)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"jobs": 0}, "1 to 4096"),
        ({"jobs": 2, "backend": "golden"}, "no simulators"),
        ({"jobs": 2, "waves": "a.vcd"}, "one simulator's"),
    ],
)
def test_bad_options_are_refused(conv, options, cause):
    with pytest.raises(InputError, match=cause):
        run_model(conv[0], [conv[1]], **options)
