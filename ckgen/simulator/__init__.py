"""Runs AMD's code objects with no GPU. docs/amd.md says what it models, and how to add an instruction."""

from ckgen.simulator.backend import TARGETS, Counts, Extent, Simulator, simulating
from ckgen.simulator.interface import Variation

__all__ = ["TARGETS", "Counts", "Extent", "Simulator", "Variation", "simulating"]
