import pytest

from ane_cosim.signoff.mutants import (
    LEAST_PER_UNIT,
    Mutant,
    automatic_mutants,
    require_places,
    stuck_at,
    unit_of,
)
from ane_cosim.signoff.proofs import PROOFS
from ane_cosim.signoff.subtle_mutants import SUBTLE_MUTANTS
from ane_golden import ToolError
from ane_hdl.config import PRESETS
from ane_hdl.core.lane import Lane
from ane_hdl.engine import Engine
from ane_hdl.verilog import emit

SMALL = PRESETS["small"]


def test_every_written_mutant_still_fits_the_design():
    require_places(SUBTLE_MUTANTS.values(), Engine(SMALL))
    for proof in PROOFS.values():
        require_places([proof.broken], proof.block())


def test_a_mutant_that_no_longer_fits_is_refused():
    with pytest.raises(ToolError, match="no longer fits"):
        require_places([Mutant("stale", "ane_lane", "gone: .*", stuck_at(0))], Lane())


def test_automatic_mutants_reach_every_unit():
    mutants = automatic_mutants(Engine(SMALL), 250)
    assert len({mutant.name for mutant in mutants}) == 250
    units = [unit_of(mutant.module) for mutant in mutants]
    for module in emit(Engine(SMALL)):
        assert units.count(unit_of(module)) >= LEAST_PER_UNIT, module


@pytest.mark.long
def test_a_campaign_catches_what_its_cases_reach_and_nothing_else(anesim):
    done = anesim("signoff", "mutate", "--count=0", "-k", "test_lane", "--all", status=1)
    for name, mutant in SUBTLE_MUTANTS.items():
        in_lane = mutant.module in ("ane_lane", r"ane_accumulator\d*")
        assert (f"caught: {name}  test_lane[" if in_lane else f"survived: {name}\n") in done.stdout
    assert "must catch every subtle mutant" in done.stderr
