"""`anesim corpus`: downloads, from a server on loopback, and runs."""

import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from ane_cosim.corpus import DOWNLOADS, Download, fetch, fetched, program_files
from ane_cosim.corpus.downloads import PUBLIC_URL
from ane_golden import InputError, MismatchError, ToolError, run_program, save_program, to_m4

CONTENT = b"not really a program"
ONE_FILE = [Download("conv.hwx", hashlib.sha256(CONTENT).hexdigest())]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANESIM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("ANESIM_CORPUS", raising=False)


@pytest.fixture
def server(tmp_path, own_cache):
    """A folder, and its address."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_file_is_downloaded_once_and_again_if_damaged(server):
    folder, url = server
    (folder / "conv.hwx").write_bytes(CONTENT)
    [path] = fetch(url, ONE_FILE)
    path.write_bytes(b"damaged")
    assert [path.read_bytes() for path in fetch(url + "/", ONE_FILE)] == [CONTENT]
    (folder / "conv.hwx").unlink()
    assert list(fetch(url, ONE_FILE)) == fetched() == [path]
    assert program_files() == {"containers/conv.hwx": path}


def test_a_bad_download_is_named_and_not_kept(server):
    folder, url = server
    with pytest.raises(ToolError, match=r"cannot download .*conv\.hwx.* 404"):
        list(fetch(url, ONE_FILE))
    (folder / "conv.hwx").write_bytes(b"something else")
    with pytest.raises(MismatchError, match="does not have the SHA-256"):
        list(fetch(url, ONE_FILE))
    with pytest.raises(InputError, match="give an http"):
        list(fetch(str(folder), ONE_FILE))
    assert fetched() == []


def test_the_downloads_are_the_published_ones(corpus):
    rows = (corpus / "downloads.csv").read_text().split()[1:]
    assert rows == [f"{d.name},{PUBLIC_URL}{d.name},{d.sha256}" for d in DOWNLOADS]


def test_fetched_programs_run_and_join_the_regression(corpus, server, anesim):
    folder, url = server
    assert "corpus fetch" in anesim("corpus", "run", status=2).stderr
    shutil.copytree(corpus / "containers", folder, dirs_exist_ok=True)
    folder.chmod(0o755)
    files = json.loads(anesim("corpus", "fetch", "--mirror", url, "--json").stdout)["files"]
    assert len(files) == 6
    assert "6 passed, 0 failed" in anesim("corpus", "run", "--golden").stdout
    done = anesim("regress", "--preset", "tiny", "--sim", "icarus", "-k", "test_container and relu")
    assert "1 passed, 0 failed" in done.stdout


def test_each_program_gets_a_verdict(conv, anesim, tmp_path):
    program, x = conv
    [y] = run_program(program, [x]).values()
    for path, saved, expected in (
        ("h13/more/right.anec", program, y),
        ("h13/more/wrong.anec", program, y + 1),
        ("h16/programs/right.hwx", to_m4(program), y),
    ):
        save_program(saved, tmp_path / path)
        np.savez((tmp_path / path).with_suffix(".npz"), in0=x, out0=expected)
    folders = {"ANESIM_CORPUS": str(tmp_path / "h13")}
    done = anesim("corpus", "run", "--golden", "--json", "-k", "r", status=1, **folders)
    verdicts = {p["name"]: p["verdict"] for p in json.loads(done.stdout)["programs"]}
    assert (
        verdicts.items()
        >= {"more/right.anec": "pass", "more/wrong.anec": "fail", "m4/right.hwx": "pass"}.items()
    )
    done = anesim("corpus", "run", "--preset", "small", "-k", "right", **folders)
    assert done.stdout.count(" cycles ") == 2 and "2 passed" in done.stdout
    done = anesim("corpus", "run", "--preset", "fpga", "-k", "m4/", **folders)
    assert "skipped: the program is for the M4" in done.stdout
