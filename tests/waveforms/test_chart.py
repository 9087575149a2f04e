from xml.etree import ElementTree

import pytest

from ane_golden import InputError
from ane_waveforms.draw import chart, svg
from ane_waveforms.draw.chart import Axis, Panel

PANEL = Panel(0, 100, Axis.decades([3, 70]), Axis(0, 10))


def test_a_point_lands_where_its_axes_say_and_its_name_stays_text():
    (dot,) = map(ElementTree.fromstring, PANEL.dots([10, 1000], [2.5, 5], "<b>&"))
    assert (float(dot.get("cx")), float(dot.get("cy"))) == (chart.LEFT + chart.WIDTH / 2, 75)
    assert dot.findtext("title") == "<b>&"


@pytest.mark.parametrize(
    ("name", "start"), [("a.svg", b"<svg"), ("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF")]
)
def test_each_format_is_written(tmp_path, name, start):
    chart.check_destination(tmp_path / name)
    chart.save(svg.document(chart.PAGE_WIDTH, 140, "A", PANEL.axes("up")), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    with pytest.raises(InputError, match="does not exist"):
        chart.check_destination(tmp_path / "absent" / name)
