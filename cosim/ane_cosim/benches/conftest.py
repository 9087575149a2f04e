import pytest

from ane_cosim.benches.engine import EngineBench
from ane_cosim.benches.plugin import SimulatorPool, Tally


@pytest.fixture
def engine(pool: SimulatorPool, tally: Tally) -> EngineBench:
    """The engine with its DRAM model."""
    return EngineBench(pool.session(), tally, pool.diagnoser)
