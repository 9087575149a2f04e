import pytest

from ane_cosim.signoff.coverage import measure
from ane_cosim.signoff.plan import POINTS, TASK_POINTS
from ane_cosim.signoff.sample import Sample
from ane_golden import Machine, convolution, place
from ane_hdl.config import PRESETS


def reached_by(activations, weights, **options):
    count = len(weights)
    program = convolution((count, 1, 1), [[[[weight]] for weight in weights]], **options)
    image = place(program, [[[[value]] for value in activations]])
    [run] = Machine().steps(image.memory, image.submission)
    return {name for name, test in TASK_POINTS.items() if test(Sample(run, PRESETS["tiny"]))}


def test_points_are_reached_only_by_what_they_name():
    plain = reached_by([1.0], [1.0])
    assert {name for name in plain if not name.startswith(("mode.", "remainder."))} == {
        "arithmetic.product.exact"
    }
    for point, reached in {
        "arithmetic.product.negative_tie": reached_by([-1.5 * 2**-8], [2.0**-8]),
        "arithmetic.product.just_dropped": reached_by([1.5 * 2**-8], [2.0**-9]),
        "arithmetic.sum.stays_saturated": reached_by([200.0, 200.0, -200.0], [100.0] * 3),
        "arithmetic.readout.tie": reached_by([2048.0, 1.0], [1.0, 1.0]),
        "padding.whole_window.left": reached_by([1.0], [1.0], padding=(0, 1)),
        "table.exp2.samples": reached_by([0.3], [1.0], activation="exp2"),
    }.items():
        assert point in reached - plain


def test_counts_add_up_over_instances_and_runs(tmp_path):
    def point(page, line, count, file="ane_unit.v", **more):
        fields = {"f": file, "l": line, "n": 1, "page": f"{page}/m", "o": "if", **more}
        return "C '" + "".join(f"\x01{k}\x02{v}" for k, v in fields.items()) + f"' {count}\n"

    (tmp_path / "a.dat").write_text(
        point("v_branch", 1, 0, S="1-2") + point("v_line", 3, 0, S="3") + point("v_toggle", 1, 0)
    )
    (tmp_path / "b.dat").write_text(
        point("v_branch", 1, 7, S="1-2") + point("v_line", 1, 0, "ane_dram.v", S="1")
    )
    (tmp_path / "a.json").write_text(f'["{POINTS[0]}"]')
    functional, lines, branches, toggles = measure(tmp_path, {"ane_unit": "one\ntwo\n  three\n"})
    assert (functional.reached, functional.total) == (1, len(POINTS))
    assert (lines.reached, lines.missed) == (2, ["ane_unit.v:3: three"])
    assert (branches.reached, toggles.reached, toggles.total) == (1, 0, 1)


@pytest.mark.long
def test_the_command_reports_what_one_case_misses(anesim, tmp_path):
    done = anesim("regress", "--preset=tiny", "--coverage", "-k", "test_directed and conv3x3")
    rows = {line.split("  ")[0]: line.split()[-1] for line in done.stdout.splitlines() if line}
    for name in ("Functional points", "Lines", "Branches", "Toggles"):
        assert 5 < float(rows[name].rstrip("%")) < 90
    missed = (tmp_path / "anesim-coverage.txt").read_text()
    assert "fault.bus_error" in missed and "Lines: ane_planar_unit.v" in missed
    assert "padding.convolution.left" not in missed
