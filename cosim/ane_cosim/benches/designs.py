"""What the benches and the testbenches run on. Both use one build of each."""

from dataclasses import replace

from ane_cosim.session import engine_design
from ane_cosim.sim.design import Design
from ane_golden.regmap.modes import MAX_CHUNK_CHANNELS
from ane_hdl.config import KIB, Config

TABLE_BUS_BYTES = 4
_MOST_LANES = 16


def _in_player(factory: str, **keywords: object) -> Design:
    return Design("ane_cosim.harness.player:Player", (factory, tuple(keywords.items())))


LANE = _in_player("ane_hdl.core.lane:Lane")
ACCUMULATOR = _in_player("ane_hdl.core.accumulator:Accumulator", slots=MAX_CHUNK_CHANNELS)
READOUT = _in_player("ane_hdl.finish.readout:Readout")
ACTIVATION = _in_player("ane_hdl.finish.activation:Activation", bus_bytes=TABLE_BUS_BYTES)


def core_config(config: Config) -> Config:
    """A small KMem, so that short chunks outgrow it; engine benches cover the full width."""
    return replace(config, cores=1, lanes=min(config.lanes, _MOST_LANES), kmem_bytes=KIB)


def core(config: Config) -> Design:
    return Design("ane_cosim.harness.core_rig:CoreRig", (core_config(config),))


def bare_engine(config: Config) -> Design:
    """Without a DRAM. Python sets the pace here, so the quickest build is the best."""
    return replace(engine_design(config, "ane_hdl.engine:Engine"), optimisation="-O0")


def for_testbench(unit: str, config: Config) -> Design:
    """By the name of its module in `ane_cosim.testbenches`."""
    units = {"lane": LANE, "accumulator": ACCUMULATOR, "activation": ACTIVATION}
    return (units | {"core": core(config), "engine": bare_engine(config)})[unit]
