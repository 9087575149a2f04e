"""A segment: results that are neighbours in memory, and leave together."""

from amaranth.lib import data

from ane_hdl.config import Config
from ane_hdl.job import Coordinate

SEGMENTS_IN_FLIGHT = 128
"""More than the finisher's longest path holds."""


def place_layout(config: Config) -> data.StructLayout:
    """Where a segment goes. It never crosses a multiple of `config.drain` elements in memory."""
    return data.StructLayout(
        {
            "at": Coordinate,  # of its first element
            "lane": range(config.lanes),  # that element is at position `lane mod drain`
            "length": range(config.drain + 1),
            "ends_block": 1,  # no later segment holds the next channel of these pixels
            "ends_job": 1,
        }
    )


def halves_layout(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(16, config.drain)


def segment_layout(config: Config) -> data.StructLayout:
    return data.StructLayout({"elements": 16 * config.drain, "place": place_layout(config)})
