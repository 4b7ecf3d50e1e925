"""Gives the run a cache of its own, keeps the user's settings out of it, and adds the option --full."""

import os
import shutil
import tempfile

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run everything, where a fixed sample is the default"
    )


def pytest_ignore_collect(collection_path, config):
    """These download a compiler or a Python."""
    downloads = collection_path.name in ("test_current_clang.py", "test_lowest_versions.py")
    return (downloads and not config.getoption("--full")) or None


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # pytest-xdist's workers inherit the environment set below
        return
    for name in ("CKGEN_TUNING", "CKGEN_RECORD", "CKGEN_FIBER_ORDER"):
        os.environ.pop(name, None)
    if not (folder := os.environ.get("CKGEN_TEST_CACHE")):
        folder = tempfile.mkdtemp(prefix="ckgen-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    os.environ["CKGEN_CACHE_DIR"] = os.path.abspath(folder)


@pytest.fixture(scope="session")
def full(request):
    return request.config.getoption("--full")


@pytest.fixture
def forget_definitions():
    """The functors, formulas and operators that a test defines do not outlast it."""
    from ckgen.ops.formulas import FORMULAS
    from ckgen.ops.functors import DEFINED
    from ckgen.ops.operator import OPERATORS
    from ckgen.plugins import redefined

    tables = [(table, dict(table)) for table in (FORMULAS, DEFINED, OPERATORS)]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)
    redefined()
