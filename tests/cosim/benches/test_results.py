from ane_cosim.benches.results import FAILED, Results, Watcher


def test_a_failure_counts_even_if_its_diagnosis_is_interrupted():
    results = Results(Watcher())
    results.pytest_runtest_logstart("random_bench.py::test_random[3]", ("", None, FAILED + "wrong"))
    results.interrupt()
    assert [(each.case, each.message) for each in results.failures] == [("test_random[3]", "wrong")]
    assert results.benches["random"].failed == 1
