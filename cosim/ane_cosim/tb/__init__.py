"""A cocotb library for the engine and its units. docs/testbenches.md shows how to use it."""

from ane_cosim.tb.accumulator import AccumulatorDriver, AccumulatorTB, Terms
from ane_cosim.tb.activation import ActivationDriver, ActivationMonitor, ActivationTB, Lookups
from ane_cosim.tb.axi import BurstMonitor, EngineDriver
from ane_cosim.tb.core import CoreDriver, CoreTB
from ane_cosim.tb.core_commands import CoreWork
from ane_cosim.tb.decoded import decode
from ane_cosim.tb.engine import EngineResult, EngineScoreboard, EngineTB
from ane_cosim.tb.lane import LaneDriver, LaneTB, Products
from ane_cosim.tb.signals import Pattern, reset, start_clock
from ane_cosim.tb.stimulus import DATA, random_convolution
from ane_cosim.tb.unit import Expected, Scoreboard, SumMonitor

__all__ = [
    "DATA",
    "AccumulatorDriver",
    "AccumulatorTB",
    "ActivationDriver",
    "ActivationMonitor",
    "ActivationTB",
    "BurstMonitor",
    "CoreDriver",
    "CoreTB",
    "CoreWork",
    "EngineDriver",
    "EngineResult",
    "EngineScoreboard",
    "EngineTB",
    "Expected",
    "LaneDriver",
    "LaneTB",
    "Lookups",
    "Pattern",
    "Products",
    "Scoreboard",
    "SumMonitor",
    "Terms",
    "decode",
    "random_convolution",
    "reset",
    "start_clock",
]
