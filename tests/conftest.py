"""Gives the run a cache of its own, keeps the user's settings out of it, and adds the option --full."""

import os
import shutil
import tempfile
from collections import Counter

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--full", action="store_true", help="run everything, where a fixed sample is the default"
    )


def pytest_ignore_collect(collection_path, config):
    """These download a compiler or a Python."""
    downloads = collection_path.name in ("test_current_clang.py", "test_lowest_versions.py")
    return (downloads and not config.getoption("--full")) or None


def pytest_collection_modifyitems(config, items):
    """Tests that share their cases give different starts, so that between them they meet every case."""
    if config.getoption("--full"):
        return
    seen, kept, left = Counter(), [], []
    for item in items:
        sampled = item.get_closest_marker("sampled")
        is_left = sampled and seen[item.function] % sampled.args[0] != sampled.kwargs.get("start", 0)
        seen[item.function] += 1
        (left if is_left or item.get_closest_marker("full_only") else kept).append(item)
    config.hook.pytest_deselected(items=left)
    items[:] = kept


def pytest_configure(config):
    config.addinivalue_line("markers", "sampled(n, start=0): without --full, only every nth case runs")
    config.addinivalue_line("markers", "full_only: it runs only with --full")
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

    from ckgen.operators.functors import DEFINED
    from ckgen.operators.table import DEFINITIONS
    from ckgen.plugins import redefined

    tables = [(table, dict(table)) for table in (DEFINED, DEFINITIONS)]
    yield
    for table, before in tables:
        table.clear()
        table.update(before)
    redefined()
