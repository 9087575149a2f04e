"""Whatever a release offered is still offered. More may be."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import interface
from ane_golden import Task


def released(name):
    return json.loads((Path(__file__).parent / "0.1.0" / f"{name}.json").read_text())


def call_breaks(old, new):
    """Why a call that suited the parameters `old` could fail on `new`."""
    moved = new["positional"][: len(old["positional"])] != old["positional"]
    reasons = [f"no longer starts with {old['positional']}"] * moved
    reasons += [
        f"lost {k}" for k in old["keywords"] if k not in new["positional"] + new["keywords"]
    ]
    return reasons + [f"now requires {k}" for k in new["required"] if k not in old["required"]]


def breaks(before, now):
    found = []
    for name, old in before.items():
        if name not in now:
            found.append(f"{name} is gone")
        elif old and now[name] and "positional" in old:
            found += [f"{name} {reason}" for reason in call_breaks(old, now[name])]
        elif name.endswith(".ALL") and not old["value"] & ~now[name]["value"]:
            continue  # a set of flags grows
        elif old and old != now[name]:
            found.append(f"{name} was {old}, and is {now[name]}")
    return found


@pytest.mark.parametrize("part", ["python_names", "commands"])
def test_released_calls_still_work(part):
    assert not "\n".join(breaks(released(part), getattr(interface, part)()))


def test_each_kind_of_break_is_seen():
    old = {"positional": ["a", "b"], "keywords": ["k"], "required": ["a"]}
    grown = {"positional": ["a", "b", "k"], "keywords": ["z"], "required": []}
    assert not breaks({"f": old}, {"f": grown})
    assert breaks({"f": old}, {}) == ["f is gone"]
    for change in ({"positional": ["b", "a"]}, {"keywords": []}, {"required": ["a", "k"]}):
        assert len(breaks({"f": old}, {"f": old | change})) == 1


def test_registers_stay_where_they_were():
    before, now = released("registers"), interface.registers()
    # This bit is now the upper one of a wider field, where it means what it did.
    address, count, lowest, width = now["task SourceCfg.source2_mode"]
    now["task SourceCfg.source2_dma"] = [address, count, lowest + width - 1, 1]
    assert Task().replace(source2_dma=1).source2_mode == 1 << width - 1
    assert {name: now.get(name) for name in before} == before


@pytest.mark.parametrize("part", ["ports", "presets"])
def test_ports_and_presets_keep_their_sizes(part):
    now = getattr(interface, part)()
    for name, before in released(part).items():
        assert {key: now[name].get(key) for key in before} == before, name
        # An older instance leaves a new input floating.
        added = [key for key in now[name] if key not in before]
        assert not [key for key in added if str(now[name][key]).startswith("input")], name


def test_the_released_module_still_runs_the_command():
    command = [sys.executable, "-m", "ane_cosim.cli", "--version"]
    assert subprocess.check_output(command, text=True, timeout=120).startswith("anesim ")
