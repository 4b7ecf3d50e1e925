"""The distributions, installed as a user installs them: in a fresh environment, outside the checkout."""

import os
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import ckgen

ROOT = Path(__file__).parent.parent
SHIPPED = ("templates", "instances.yaml", "workloads.yaml")
PROGRAM = """
import sys
from importlib.util import find_spec
import numpy as np
import ckgen

assert ckgen.__file__.startswith(sys.prefix) and not find_spec("torch")
x = np.random.default_rng(0).random((8, 1024)).astype("f2")
built = ckgen.Registry.load("build", target="cpu-wave64").plan(ckgen.problem("layernorm", x))
for y in (built(x), ckgen.layernorm(x)):
    np.testing.assert_allclose(y, ckgen.reference("layernorm", x), rtol=1e-3, atol=1e-3)
"""


def run(folder, *command, **settings):
    left_out = ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE", "GIT_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(left_out)}
    done = subprocess.run(command, cwd=folder, env=environment | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(*names):
    """The checkout's files at or under these names."""
    paths = (path for name in names for path in (ROOT / name, *(ROOT / name).rglob("*")))
    return {str(p.relative_to(ROOT)) for p in paths if p.is_file() and "__pycache__" not in p.parts}


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT, sys.executable, "-m", "hatchling", "build", "--directory", folder)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


def test_the_distributions_hold_the_package_and_no_more(distributions):
    with zipfile.ZipFile(distributions[0]) as wheel, tarfile.open(distributions[1]) as sdist:
        in_wheel, in_sdist = set(wheel.namelist()), {name.partition("/")[2] for name in sdist.getnames()}
    metadata = {name for name in in_wheel if ".dist-info/" in name}
    assert in_wheel - metadata == files("ckgen") | {f"ckgen/shipped/{name}" for name in files(*SHIPPED)}
    assert "ckgen/py.typed" in in_wheel and any(name.endswith("/LICENSE") for name in metadata)
    beside = {"pyproject.toml", "README.md", "LICENSE", "PKG-INFO"}
    assert in_sdist - {".gitignore"} == files("ckgen", *SHIPPED) | beside


def test_the_wheel_and_a_git_address_install_and_run(distributions, tmp_path):
    wheel, sdist = distributions
    run(tmp_path, "tar", "-xzf", sdist)
    repository = tmp_path / sdist.name.removesuffix(".tar.gz")  # so it holds uncommitted changes too
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for command in (("init",), ("add", "."), ("commit", "-m", "Add everything")):
        run(repository, *git, *command)
    run(tmp_path, sys.executable, "-m", "venv", "environment")
    pip, command, python = (tmp_path / "environment/bin" / name for name in ("pip", "ckgen", "python"))
    for way, requirement in (("wheel", wheel), ("git", f"git+{repository.as_uri()}")):
        (folder := tmp_path / way).mkdir()
        cache = {"CKGEN_CACHE_DIR": str(folder / "cache")}
        run(folder, pip, "install", "--no-compile", requirement)
        assert run(folder, command, "--version") == f"ckgen {ckgen.__version__}\n"
        run(folder, command, "init")
        run(folder, command, "build", "instances.yaml", "--target", "cpu-wave64", **cache)
        run(folder, python, "-c", PROGRAM, **cache)
        run(folder, pip, "uninstall", "--yes", "ckgen")  # its dependencies stay for the next
        assert not command.exists()
