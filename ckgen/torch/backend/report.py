"""What the back end did with each region of the graphs that it was given."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from torch.fx import Node

from ckgen.tensors.torch_private import inductor_counters

_PREFIX = "ckgen region "


class Region(NamedTuple):
    nodes: tuple[str, ...]  # their names in Inductor's graph
    taken: bool
    reason: str

    def __str__(self) -> str:
        names = ", ".join(self.nodes if len(self.nodes) <= 4 else (*self.nodes[:2], "...", self.nodes[-1]))
        return f"{'took' if self.taken else 'left'} {names}: {self.reason}"


def note(nodes: Iterable[Node], taken: bool, reason: str) -> None:
    """A region is noted as a counter, so that a graph from Inductor's caches brings its regions along."""
    inductor_counters()[_PREFIX + json.dumps([[node.name for node in nodes], taken, reason])] += 1


def regions() -> list[Region]:
    """The regions of all graphs that this process has compiled with `backend="ckgen"`, cached or not."""
    keys = (key for key in inductor_counters().elements() if key.startswith(_PREFIX))
    noted = (json.loads(key.removeprefix(_PREFIX)) for key in keys)
    return [Region(tuple(nodes), taken, reason) for nodes, taken, reason in noted]
