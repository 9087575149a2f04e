"""Adds up the coverage that the simulators and the benches left in a folder."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ane_cosim.signoff.plan import POINTS

_COUNT = re.compile(r"^C '(.*)' (\d+)$", re.MULTILINE)
_FIELD = re.compile("\x01([^\x02]*)\x02([^\x01]*)")


@dataclass(frozen=True)
class Measure:
    name: str
    total: int
    missed: list[str]

    @property
    def reached(self) -> int:
        return self.total - len(self.missed)


def measure(folder: Path, modules: Mapping[str, str]) -> list[Measure]:
    """Functional points, then, if Verilator ran, the lines, branches and toggles of `modules`.

    Something in a module is reached if it is in any instance.
    """
    reached = {name for path in folder.glob("*.json") for name in json.loads(path.read_text())}
    measures = [Measure("Functional points", len(POINTS), [p for p in POINTS if p not in reached])]
    sources = {f"{name}.v": text.splitlines() for name, text in modules.items()}
    sources.pop("ane_storage.v", None)  # the harness's
    counts: dict[str, dict[str, int]] = {
        kind: defaultdict(int) for kind in ("Lines", "Branches", "Toggles")
    }
    for point, count in _points(folder):
        file = Path(point["f"]).name
        if file not in sources:
            continue
        kind = point["page"].partition("/")[0]
        if kind == "v_toggle":
            counts["Toggles"][f"{file}:{point['l']}: {point['o']}"] += count
            continue
        if kind == "v_branch":
            counts["Branches"][f"{file}:{point['l']}:{point['n']}: {point['o']}"] += count
        for line in _lines(point.get("S", "")):
            counts["Lines"][f"{file}:{line}: {sources[file][line - 1].strip()}"] += count
    for kind, found in counts.items():
        if found:
            measures.append(Measure(kind, len(found), [at for at, n in found.items() if not n]))
    return measures


def _points(folder: Path) -> Iterator[tuple[dict[str, str], int]]:
    for path in sorted(folder.glob("*.dat")):
        for description, count in _COUNT.findall(path.read_text()):
            yield dict(_FIELD.findall(description)), int(count)


def _lines(ranges: str) -> Iterator[int]:
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", ranges):
        yield from range(int(first), int(last or first) + 1)
