import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ane_cosim.sim import cache
from ane_golden import ToolError


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANESIM_CACHE", str(tmp_path / "a cache"))


def test_keyed_by_content():
    assert cache.entry_path("x", {"a.v": "1"}) == cache.entry_path("x", {"a.v": "1"})
    assert cache.entry_path("x", {"a.v": "1"}) != cache.entry_path("x", {"a.v": "2"})


def test_runs_that_start_together_build_once():
    builds = []

    def fill(folder):
        builds.append(folder)
        time.sleep(0.3)
        (folder / "product").write_text("whole")

    def use(_):
        return (cache.ensure(cache.entry_path("x"), fill) / "product").read_text()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(use, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_an_interrupted_build_leaves_nothing():
    def interrupted(folder):
        (folder / "product").write_text("half")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.ensure(cache.entry_path("x"), interrupted)
    assert not [path for path in cache.cache_folder().iterdir() if path.is_dir()]


def test_entries_unused_for_a_month_go():
    old, used, new = (cache.entry_path(name) for name in ("old", "used", "new"))
    for entry in (old, used):
        cache.ensure(entry, lambda _: None)
    for entry in (old, used):
        os.utime(entry, (0, 0))
    for entry in (used, new):
        cache.ensure(entry, lambda _: None)
    assert [entry.exists() for entry in (old, used, new)] == [False, True, True]


def test_a_cache_that_cannot_be_made(tmp_path):
    (tmp_path / "a cache").write_text("a file")
    with pytest.raises(ToolError, match="ANESIM_CACHE"):
        cache.ensure(cache.entry_path("x"), lambda _: None)
