"""The probe list against the RTL, with no simulation."""

import re
from dataclasses import replace

import pytest
from amaranth.hdl import Fragment

from ane_cosim.tracing.amaranth_monitor import find_source
from ane_cosim.tracing.plan import Plan
from ane_cosim.tracing.probe import Probe
from ane_cosim.tracing.request import Tracing
from ane_hdl.config import PRESETS
from ane_hdl.engine import Engine
from ane_hdl.memory.read_port import Reader
from ane_waveforms.bus import DMA_IDS, KERNEL_ID
from ane_waveforms.summary import READ_PATHS

pytestmark = pytest.mark.filterwarnings("ignore::amaranth.hdl.UnusedElaboratable")


def test_every_probe_has_its_sources_and_room_for_them():
    config = replace(PRESETS["tiny"], cores=2, max_drain=2)
    top = Fragment.get(Engine(config), None)
    for _, probe in Plan.of(Tracing("x.vcd", "all"), config).probes(config):
        widths = [len(find_source(top, source)) for source in probe.sources]
        # A slot's top bit tells only a channel scale's age.
        if probe.combine is Probe.combine and probe.name != "drain.slot":
            assert widths[0] <= probe.width, probe.name


def test_codes_and_names_are_unique_at_the_largest_size():
    config = replace(PRESETS["m1"], max_drain=32, bus_bytes=64)
    every = list(Plan.of(Tracing("x.vcd", "all"), config).probes(config))
    assert len({code for code, _ in every}) == len({p.name for _, p in every}) == len(every) > 16000


def test_the_reader_names_states_and_paths_as_the_hardware_numbers_them():
    assert {r.value: r.name.lower() for r in Reader if r} == {KERNEL_ID: "kernel"} | DMA_IDS
    assert list(READ_PATHS) == [r.name.lower().replace("operand", "source") for r in Reader]


def test_the_manual_lists_every_signal(pytestconfig):
    manual = (pytestconfig.rootpath / "docs/waveforms.md").read_text()
    config = PRESETS["tiny"]
    for _, probe in Plan.of(Tracing("x.vcd", "all"), config).probes(config):
        if not probe.name.startswith(("descriptor.", "dram.", "host.")):
            leaf = re.sub(r"(?<=element)\d+$", "M", probe.name.rpartition(".")[2])
            leaf = re.sub(r"0$", "P", leaf)
            assert f"`{leaf}`" in manual, probe.name
