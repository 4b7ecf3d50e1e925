"""The registries that the functions use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ckgen.backends import chips, found_gpu, resolve
from ckgen.errors import InputError
from ckgen.launch.devices import target_of
from ckgen.problems.openings import Opening, counting_axis, first_axis
from ckgen.problems.problem import Problem
from ckgen.selection.open_rows import OpenRows
from ckgen.selection.registry import Registry, shipped_registry

_in_use: dict[str, Registry] = {}
on_use: list[Callable[[], None]] = []  # Each forgets what an earlier registry chose.


def use(registry: Registry | None) -> None:
    """Makes the functions use a registry for its target. None returns them all to the shipped instances."""
    if registry is None:
        _in_use.clear()
    elif isinstance(registry, Registry):
        _in_use["cpu-wave64" if registry.target.startswith("cpu-") else chips.plain(registry.target)] = (
            registry
        )
    else:
        raise InputError(f"use takes a Registry or None; it was given {registry!r:.80}")
    for forget in on_use:
        forget()


@contextmanager
def using(registry: Registry) -> Iterator[None]:
    earlier = list(_in_use.values())
    use(registry)
    try:
        yield
    finally:
        for each in (None, *earlier):
            use(each)


def registry_for(target: str) -> Registry:
    return _in_use.get(chips.plain(target)) or shipped_registry(target)


def is_any_in_use() -> bool:
    return bool(_in_use)


def is_offered(op: str, word: str) -> bool:
    """Whether every registry in use can have instances of an operator whose variant's word starts so."""
    pools = (registry.pool for registry in list(_in_use.values()))
    return all(
        pool.derives or any((i.functor or "").startswith(word) for i in pool.listed(op)) for pool in pools
    )


def warm(
    problem: Problem, most_rows: int | None = None, *, device: int = 0, target: str | None = None
) -> None:
    """Compiles and loads all that the functions can need for a problem, with any length of its axis 0.

    The target is by default that of the GPU, or else the CPU's.
    """
    if target is None:
        gpu = found_gpu()
        target = target_of((gpu[0].dlpack_device, device)) if gpu else "cpu-wave64"
    registry = registry_for(resolve(target)[1].name)
    plan = registry.plan(problem, open_rows=True)
    needed = plan.instances(most_rows)
    if counting_axis(plan.problem) == 1 != first_axis(problem):  # the tokens of [1, tokens, n] may change too
        needed += OpenRows(registry, Opening(plan.problem, 1)).instances(most_rows)
    registry.preload(device, instances=list(dict.fromkeys(needed)))
