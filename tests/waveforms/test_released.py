"""A trace that version 0.1.0 wrote: a GELU and a scaling, then a program that it refused."""

from pathlib import Path

from ane_golden.migration import MigratingMachine
from ane_waveforms import Trace, check, replay, summarise, traced_table

PATH = Path(__file__).parent / "format1/table.vcd.gz"


def test_it_is_checked_by_the_rules_of_its_version(monkeypatch):
    verdict = check(Trace(PATH))
    assert verdict.match and verdict.compared["faults"] == 1
    assert summarise(Trace(PATH)).tasks[-1].descriptor.source_interleave == 2
    table, points = traced_table(Trace(PATH), 0)
    assert len(points) == 24 and all(table(x) == y for x, y in points)

    monkeypatch.setattr(replay, "ReleasedMachine", MigratingMachine)
    assert check(Trace(PATH)).difference.signal == "result.value0"
