"""Reads the engine's waveforms: decodes them, compares them with the golden model, draws them."""

from ane_waveforms.checker import Difference, Verdict, check
from ane_waveforms.comparison import Comparison, diff
from ane_waveforms.derivation import Derivation, follow
from ane_waveforms.draw.table_plot import table_plot
from ane_waveforms.draw.timeline import timeline
from ane_waveforms.draw.timing import timing_diagram
from ane_waveforms.findings import TracedUnit
from ane_waveforms.gtkwave import write_save_file
from ane_waveforms.summary import Summary, summarise
from ane_waveforms.tables import traced_table
from ane_waveforms.trace import Trace, Window

Story = Derivation  # its released name

__all__ = [
    "Comparison",
    "Derivation",
    "Difference",
    "Story",
    "Summary",
    "Trace",
    "TracedUnit",
    "Verdict",
    "Window",
    "check",
    "diff",
    "follow",
    "summarise",
    "table_plot",
    "timeline",
    "timing_diagram",
    "traced_table",
    "write_save_file",
]
