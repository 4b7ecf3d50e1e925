"""Finds the regions of one of Inductor's graphs, and translates each.

A wall is a library call, or a node that no formula has. A node's level counts the walls on its longest path
from the inputs. A region gives what must be stored at one level, from what has been stored before.

Inductor can compute through a gather or a pooling. So before such a wall a region gives only what is costly
to compute again, such as a norm's statistics.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from ckgen.torch.backend import inductor
from ckgen.torch.backend.nodes import bytes_of, count_of, is_library_call, is_reduced, tensors_of, written_for
from ckgen.torch.fusing.nodes import ancestors, has_tensors, whole
from ckgen.torch.translator.rules import RULES, name_of
from ckgen.torch.translator.translation import UNKNOWN, FormulaCall, Refusal, translate


class Found(NamedTuple):
    nodes: list[Node]
    calls: list[FormulaCall]
    reason: str = ""  # why it has no calls


class Partition:
    def __init__(self, graph: Graph, objection: Callable[[Sequence[Node]], str | None]) -> None:
        """`objection` gives a reason to leave some nodes without translating them."""
        self.objection = objection
        self.is_gradient = inductor.is_backward(graph)
        self.nodes = [*filter(has_tensors, graph.nodes)]
        self.walls = {node: reason for node in self.nodes if (reason := _obstacle(whole(node)))}
        self.stored = set(self.walls)  # and the outputs of the regions so far
        self.placed: set[Node] = set()  # the walls so far, and the nodes of those regions
        self.refused: set[Node] = set()

    def regions(self) -> Iterator[Found]:
        """The graph's regions. Each comes after those that it reads."""
        for node, reason in self.walls.items():
            if node is whole(node) and not is_library_call(node):
                yield Found([node], [], reason)
        needed = self._needed()
        for level in self._levels():
            self.placed.update(node for node in level if node in self.walls)
            waiting = [[node for node in level if node in needed or is_reduced(node)]]
            while waiting:
                first, *others = self._connected(waiting.pop()) or [[]]
                waiting += reversed(others)
                yield from self._region(first, needed, waiting)

    def _needed(self) -> set[Node]:
        """Library calls read their operands from memory. Other walls can compute theirs on the way."""
        operands = [(wall, each) for wall in self.walls for each in filter(has_tensors, wall.all_input_nodes)]
        needed = {written_for(each) for wall, each in operands if is_library_call(wall)}
        return needed | self._to_store((each for _, each in operands), needed)

    def _levels(self) -> list[list[Node]]:
        level_of: dict[Node, int] = {}
        levels = defaultdict(list)
        for node in self.nodes:
            earlier = (
                level_of[each] + (node in self.walls) for each in node.all_input_nodes if each in level_of
            )
            level_of[node] = max(earlier, default=0)
            levels[level_of[node]].append(node)
        return [levels[level] for level in sorted(levels)]

    def _to_store(self, operands: Iterable[Node], outputs: Collection[Node]) -> set[Node]:
        """What to store for these. A value is computed again, unless that would read twice its bytes."""

        def is_source(node: Node) -> bool:
            return node in self.stored or node in outputs or is_reduced(node)

        found: set[Node] = set()
        for node in map(written_for, operands):
            sources = set(filter(is_source, ancestors([node], is_source)))
            is_costly = sum(map(bytes_of, sources)) >= 2 * bytes_of(node)
            found |= {node} if is_costly and node not in sources else set(filter(is_reduced, sources))
        return found - self.stored

    def _cone(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes, and all that they need of what has not been stored."""
        return {
            each for each in ancestors(nodes, self.stored.__contains__) if has_tensors(each)
        } - self.stored

    def _connected(self, nodes: Iterable[Node]) -> list[list[Node]]:
        """Nodes belong together if they share one of the largest tensors that each reads or computes."""
        groups: list[tuple[list[Node], set[Node]]] = []
        for node in (node for node in nodes if node not in self.stored):
            counts = {each: count_of(each) for each in ancestors([node], self.stored.__contains__)}
            most = max(counts.values())
            members, large = [node], {each for each, count in counts.items() if 2 * count >= most}
            for group in [group for group in groups if not large.isdisjoint(group[1])]:
                groups.remove(group)
                members, large = group[0] + members, group[1] | large
            groups.append((members, large))
        return [members for members, _ in groups]

    def _region(self, group: list[Node], needed: set[Node], waiting: list[list[Node]]) -> Iterator[Found]:
        """Where a node is refused, it and those after it join `waiting`. Refused again, it is a wall."""
        cone = self._cone(group)
        outputs = needed.intersection(group)
        shared = (each for each in cone if self._has_later_users(each, cone))
        outputs |= self._to_store(shared, outputs)
        nodes = sorted(self._cone(outputs))
        if not nodes:
            return
        try:
            reason = self.objection(nodes)
            with inductor.assuming_nothing():
                calls = [] if reason else translate(nodes, sorted(outputs), self.is_gradient)
        except Refusal as refusal:
            node = whole(refusal.node)
            if node in self.refused:
                self.stored |= {node, *(user for user in node.users if whole(user) is node)}
                yield Found([node], [], refusal.reason)
            self.refused.add(node)
            waiting += self._cut_before(node, nodes, group, needed)
        else:
            self.stored |= outputs
            self.placed.update(nodes)
            yield Found(nodes, calls, reason or "")

    def _has_later_users(self, node: Node, cone: set[Node]) -> bool:
        users = (user for user in node.users if has_tensors(user) and whole(user) is user)
        return any(user not in cone and user not in self.placed for user in users)

    def _cut_before(
        self, node: Node, nodes: list[Node], group: list[Node], needed: set[Node]
    ) -> list[list[Node]]:
        """The members of a group that come after a node, and then the others with what that node needs."""
        later = {node}
        for each in nodes:
            if later.intersection(each.all_input_nodes):
                later.add(each)
        operands = self._to_store(filter(has_tensors, node.all_input_nodes), needed)
        needed |= operands
        earlier = sorted(operands.union(group) - later)
        return [[each for each in group if each in later], earlier]


def _obstacle(node: Node) -> str | None:
    """Why no region can have this node, as far as that shows without translating it."""
    if node.op != "call_function" or name_of(node) not in RULES or not tensors_of(node):
        return UNKNOWN
    related = (node, *node.all_input_nodes)
    if free_unbacked_symbols([each.meta.get("val") for each in related]):
        return "a length or a number in it depends on data"
    if len({tensor.device for each in related for tensor in tensors_of(each)}) > 1:
        return "its tensors are on several devices"
    return None
