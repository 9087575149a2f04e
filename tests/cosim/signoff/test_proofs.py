import pytest

from ane_cosim.signoff.proofs import PROOFS, ProofResult, attempt

SLOW = ("rounding", "readout", "axi-bursts", "axi-write", "accumulator-40")
"""Left to `make signoff`."""


@pytest.mark.parametrize("name", [name for name in PROOFS if name not in SLOW])
def test_it_holds_and_its_broken_variant_does_not(name):
    proof = PROOFS[name]
    assert attempt(proof).verdict is (ProofResult.HELD if proof.bound else ProofResult.PROVED)
    assert attempt(proof, broken=True).verdict is ProofResult.REFUTED
