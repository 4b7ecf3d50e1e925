"""Which problems an instance is made for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ckgen.errors import InputError
from ckgen.kernels.costs import MODELS, Walk, Work
from ckgen.kernels.instances import Instance, Scope
from ckgen.language.integers.rules import evaluate
from ckgen.problems.problem import Problem
from ckgen.problems.terms import MAX_RANK

_SURE_TO_SPILL = 1.15  # a thread's estimated registers over those that it may have
_REGISTERS_FOR_F64 = 16  # beyond those that the models count
_CACHED_BYTES = 8 << 20  # The next launch may find the tensors of a smaller problem in the cache.
_HUGE_PRIME = 2**61 - 1
_AWKWARD = {"run": 1, "repeat": 1, "stride": 3, "rank": MAX_RANK, "batch_invariant": True}


class _AwkwardTerms(dict[str, Any]):
    """The terms of the worst problem: huge, odd in every length, of many axes, gapped and misaligned."""

    def __init__(self, instance: Instance) -> None:
        self.element_bytes = instance.definitions()[0].bytes

    def __missing__(self, name: str) -> int:
        words = name.split(".")
        return self.element_bytes[words[0]] if words[-1] == "align" else _AWKWARD.get(words[-1], _HUGE_PRIME)


def is_generic(instance: Instance) -> bool:
    """Whether its rules let it take any shape, strides and alignment."""
    scope = Scope(instance.scope().recipe, _AwkwardTerms(instance))
    with suppress(InputError):  # a user's rule may read a term that has no worst value, such as a shape
        return all(evaluate(rule.holds, scope) for rule in instance.recipe.rules)
    return False


def walk_of(instance: Instance, problem: Problem) -> Walk | None:
    """None if its kernel has no model, or is a user's that has taken the name of one that has."""
    model = MODELS.get(instance.kernel)
    known = instance.constants.keys() | instance.recipe.values.keys()
    if model is None or not known.issuperset(model.needs):
        return None
    scope = instance.scope(problem)
    given = {name: scope[name] for name in (*model.needs, *model.may_read) if name in known}
    work = work_of(problem)
    walk = model.walk(work, **given)
    if problem.dtypes["compute"] == "f64":  # Each value takes two registers, and two shuffles in a merge.
        walk = replace(walk, merges=2 * walk.merges, registers=walk.registers + _REGISTERS_FOR_F64)
    if is_non_temporal(instance) and (walk.reads_twice or work.moved_bytes < _CACHED_BYTES):
        return replace(walk, is_overkill=True)
    return walk


def is_non_temporal(instance: Instance) -> bool:
    """Whether it streams past the caches. A resident tile's hints only spare its own inputs."""
    has_hints = instance.params.get("NonTemporalLoads") or instance.params.get("NonTemporalStores")
    return bool(has_hints) and not instance.params.get("Resident")


def work_of(problem: Problem) -> Work:
    return problem.shared.get(Work) or problem.shared.setdefault(Work, Work.of(problem))


def spilt_registers(instance: Instance, walk: Walk) -> float:
    """Roughly how many of a thread's registers live in memory. A compiler squeezes out a few for nothing."""
    constants = instance.constants
    threads = constants["BlockSize"] * max(1, constants["MinBlocks"])
    return max(0, walk.registers - _SURE_TO_SPILL * constants["registers_per_unit"] / threads)


def made_for(able: Sequence[Instance], problem: Problem) -> Sequence[Instance]:
    """Of some instances that support a problem, the ones that can win on its layout."""

    def loses(instance: Instance) -> bool:
        budget = instance.constants["registers_per_unit"] / instance.constants["BlockSize"]
        walk = walk_of(instance, problem)
        return walk is not None and (walk.is_overkill or walk.registers > _SURE_TO_SPILL * budget)

    return [instance for instance in able if not loses(instance)] or able
