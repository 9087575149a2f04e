"""Taking the engine to an FPGA: the export bundle, synthesis, and the board."""

from ane_cosim.fpga.bitstream import BoardReport, build_bitstream
from ane_cosim.fpga.board import Board, BoardResult
from ane_cosim.fpga.bundle import export
from ane_cosim.fpga.synthesis import SynthesisReport, synthesise
from ane_hdl.export.units import Unit

__all__ = [
    "Board",
    "BoardReport",
    "BoardResult",
    "SynthesisReport",
    "Unit",
    "build_bitstream",
    "export",
    "synthesise",
]
