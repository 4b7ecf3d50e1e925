import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import rattler

from ckgen import paths
from ckgen.backends import rocm
from ckgen.errors import CkgenError


def plant(root, name="libhiprtc.so"):
    library = root / "lib" / name
    library.parent.mkdir(parents=True)
    library.touch()
    return library


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty user's cache, on a machine with no ROCm."""
    monkeypatch.setattr(paths, "user_cache", lambda: tmp_path / "cache")
    monkeypatch.setattr(rocm, "_USUAL_ROOT", tmp_path / "opt")
    monkeypatch.setattr(rocm, "find_spec", lambda name: None)
    monkeypatch.delenv("ROCM_PATH", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def channel(monkeypatch):
    """In place of conda-forge. Once it has written a library, it raises its `failure`, if it has one."""
    channel = SimpleNamespace(failure=None)

    async def solve(*_, **__):
        return [SimpleNamespace(size=118_000_000)]

    async def install(records, prefix, *_, **__):
        plant(prefix)
        time.sleep(0.05)
        if channel.failure:
            raise channel.failure

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    return channel


def test_the_order_of_the_search(cache, tmp_path, monkeypatch):
    with pytest.raises(CkgenError, match="ckgen doctor --fetch"):
        rocm.library("hiprtc")
    assert plant(cache / f"rocm-{rocm.RELEASE}") == rocm.find()
    assert plant(tmp_path / "opt") == rocm.find()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "chosen"))
    assert plant(tmp_path / "chosen", "libhiprtc.so.7") == rocm.find()
    monkeypatch.setattr(rocm, "find_spec", lambda name: SimpleNamespace(origin=tmp_path / name / "x.py"))
    assert plant(tmp_path / "torch") == rocm.find()


def test_concurrent_fetches_download_once(cache, channel):
    said = []
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(rocm.fetch, [said.append] * 3))
    assert len(said) == 1
    assert "hiprtc" in said[0] and "118 MB" in said[0]
    assert rocm.find().is_relative_to(cache)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(Exception("no route\nto host"), CkgenError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_fetch_leaves_nothing(cache, channel, failure, seen):
    channel.failure = failure
    with pytest.raises(seen) as caught:
        rocm.fetch(print)
    assert "\n" not in str(caught.value)
    assert [path for path in cache.iterdir() if path.suffix != ".lock"] == []
