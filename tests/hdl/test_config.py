from dataclasses import replace

import pytest

from ane_golden.regmap.modes import MAX_KERNEL, MAX_STRIDE
from ane_hdl import PRESETS, Config, ConfigError, Engine, emit
from ane_hdl.feed.windows import buffer_words


@pytest.mark.parametrize(
    "sizes", [{"cores": 0}, {"cores": 17}, {"lanes": 12}, {"lanes": 512}, {"bus_bytes": 2}]
)
def test_an_impossible_size_is_named(sizes):
    with pytest.raises(ConfigError, match=f"{next(iter(sizes))} must be"):
        Config(**sizes)


@pytest.mark.parametrize("lanes", [4, 16, 128])
@pytest.mark.parametrize("bus_bytes", [4, 32, 64])
def test_the_window_buffer_holds_the_largest_window_of_any_tile(lanes, bus_bytes):
    per_word = bus_bytes // 2
    for width in range(1, lanes + 1):
        more_rows = max(((tile * lanes) % width + lanes - 1) // width for tile in range(width))
        columns = (width - 1) * MAX_STRIDE + MAX_KERNEL
        row_words = max(-(-(start + columns) // per_word) for start in range(per_word))
        needed = (more_rows * MAX_STRIDE + MAX_KERNEL) * row_words
        assert needed <= buffer_words(Config(lanes=lanes, bus_bytes=bus_bytes))


def test_the_lanes_are_emitted_once_however_many_cores_there_are():
    one, three = (emit(Engine(replace(PRESETS["tiny"], cores=cores))) for cores in (1, 3))
    assert next(iter(one)) == "ane_engine" and one.keys() == three.keys()
    assert one["ane_mac_array"] == three["ane_mac_array"]
    assert three["ane_datapath"].count("  ane_core core") == 3
