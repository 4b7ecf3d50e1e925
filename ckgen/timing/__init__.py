"""Measures: instances against each other (profiler, tuner), and ckgen against its peers (bench)."""

from ckgen.timing.choice_of_fixture import fixture_for
from ckgen.timing.fixture import Fixture
from ckgen.timing.profiler import Timing, precompile, profile

__all__ = ["Fixture", "Timing", "fixture_for", "precompile", "profile"]
