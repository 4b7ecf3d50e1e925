import pwd
import subprocess
import sys
from pathlib import Path

import pytest

from ckgen import paths


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in ("CKGEN_CACHE_DIR", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)


def test_where_the_cache_is(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert paths.cache_dir() == Path("/home/me/.cache/ckgen")
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    assert paths.cache_dir() == Path("/caches/ckgen")
    monkeypatch.setenv("CKGEN_CACHE_DIR", "/mine")
    monkeypatch.setitem(sys.modules, "platformdirs", None)  # importing it would now raise
    assert paths.cache_dir() == Path("/mine")


def test_a_user_with_no_home_has_a_cache_that_holds_nothing(monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(NotADirectoryError):
        paths.cache_dir().mkdir(parents=True)


NO_HOME = """
import pwd
pwd.getpwuid = {}.__getitem__
import numpy as np
import ckgen
print(ckgen.softmax(np.zeros((1, 4), np.float32))[0, 0])
"""


def test_a_user_with_no_home_runs_from_memory(tmp_path):
    assert subprocess.check_output([sys.executable, "-c", NO_HOME], cwd=tmp_path, text=True) == "0.25\n"
    assert not list(tmp_path.iterdir())
