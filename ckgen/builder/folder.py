"""Builds instances into a folder, compiling only what has changed."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from ckgen.backends import resolve
from ckgen.builder import codegen
from ckgen.builder.batching import compile_batches, failure
from ckgen.builder.manifest import BuiltInstance, Manifest
from ckgen.builder.seals import recipe_key
from ckgen.builder.store import Store, open_store
from ckgen.builder.workers import count_jobs
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance
from ckgen.kernels.tiles import Tile
from ckgen.operators.formulas import Formula
from ckgen.operators.functors import Functor
from ckgen.operators.options import functor_in
from ckgen.system.files import checksum

Status = Literal["built", "up to date", "left out", "failed"]
_FAILED = "did not compile"  # the message stays out of the manifest, since it holds this machine's paths


@dataclass(frozen=True)
class Outcome:
    instance: Instance  # with its target
    status: Status
    reason: str | None = None


@dataclass(frozen=True)
class Report:
    outcomes: tuple[Outcome, ...]  # by target, then in the instances' order

    def having(self, status: Status, target: str | None = None) -> list[Outcome]:
        return [o for o in self.outcomes if o.status == status and target in (None, o.instance.target)]


def build(
    instances: Iterable[Instance],
    targets: str | Sequence[str],
    out: str | os.PathLike[str],
    *,
    functors: Iterable[Functor] = (),
    plugins: Iterable[str | os.PathLike[str]] = (),
    tiles: Iterable[Tile] = (),
    instances_file: Path | None = None,
    partial: bool = False,
    adding: bool = False,
    jobs: int | None = None,
    executor: Executor | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Report:
    """Builds every instance for every target. The folder's other targets are kept.

    With `partial`, so are its other operators and functors; with `adding`, all of its other instances.
    A loaded build also compares its choices with `tiles`, and names `instances_file` in its advice.
    `progress` is given the number of instances compiled and the number to compile.
    """
    count_jobs(jobs)
    listed = _distinct(instances)
    resolved = map(resolve, [targets] if isinstance(targets, str) else targets)
    compilers = {target.name: checksum(backend.compiler())[:16] for backend, target in resolved}
    if not compilers:
        raise InputError("a build needs a target")
    keys = {recipe: recipe_key(asdict(recipe)) for recipe in {instance.recipe for instance in listed}}
    entries: dict[Instance, BuiltInstance] = {}
    outcomes: dict[Instance, Outcome] = {}
    with open_store(Path(out)) as store:
        for target, compiler in compilers.items():
            earlier = {entry.name: entry for entry in store.earlier.targets.get(target, ())}
            for instance in (replace(instance, target=target) for instance in listed):
                entry = _entry(instance, keys[instance.recipe], compiler)
                entries[instance], outcomes[instance] = _survey(
                    store, instance, entry, earlier.get(entry.name)
                )
        missing = [instance for instance, outcome in outcomes.items() if outcome.status == "built"]
        done = 0
        prelude_failed = set()
        if progress and missing:
            progress(0, len(missing))
        with closing(compile_batches(missing, jobs, executor)) as results:
            for result in results:
                batch = result.instances
                target = str(result.instances[0].target)
                if result.error is None:
                    code = store.add_code(
                        target, resolve(target)[0].suffix, result.code, (entries[i] for i in batch)
                    )
                    entries |= {i: replace(entries[i], code=code) for i in batch}
                else:
                    entries |= {i: replace(entries[i], reason=_FAILED) for i in batch}
                    outcomes |= {i: Outcome(i, "failed", failure(i, result.error)) for i in batch}
                    prelude_failed |= {target} if result.prelude_failed else set()
                done += len(batch)
                if progress:
                    progress(done, len(missing))
        # A compiler that can compile nothing must not cost the folder what it held.
        built = {
            t: [e for i, e in entries.items() if i.target == t] for t in compilers if t not in prelude_failed
        }
        texts = [text for i in listed if built for text in i.definitions()[0].operator.users_texts]
        fresh = Manifest(
            {target: tuple(entries) for target, entries in built.items()},
            {key: recipe for recipe, key in keys.items()},
            (*functors, *(text for text in texts if isinstance(text, Functor))),
            tuple(Path(folder).name for folder in plugins),
            tuple(tiles),
            os.path.relpath(instances_file.resolve(), store.folder) if instances_file else None,
            tuple(text for text in texts if isinstance(text, Formula)),
        )
        store.commit(_merged(store.earlier, fresh, partial, adding))
    return Report(tuple(outcomes.values()))


def _distinct(instances: Iterable[Instance]) -> list[Instance]:
    named: dict[str, Instance] = {}
    for instance in instances:
        if replace(named.setdefault(instance.name, instance), target=instance.target) != instance:
            raise InputError(f"two different instances are called {instance.name}")
    return list(named.values())


def _entry(i: Instance, recipe: str, compiler: str) -> BuiltInstance:
    return BuiltInstance(
        i.name,
        i.op,
        i.kernel,
        i.functor,
        i.epilogue,
        i.dtypes,
        i.params,
        i.formulas,
        recipe,
        compiler=compiler,
    )


def _survey(
    store: Store, instance: Instance, entry: BuiltInstance, old: BuiltInstance | None
) -> tuple[BuiltInstance, Outcome]:
    """Brings an instance's source up to date and looks for its code. One still to compile is "built"."""
    kept = old if old and store.has(old.source) else entry
    try:
        if reason := instance.target_refusal():
            return replace(entry, reason=reason), Outcome(instance, "left out", reason)
        fingerprint = codegen.fingerprint(instance)
        text = None if fingerprint == kept.fingerprint else codegen.source(instance)
    except CkgenError as error:
        return replace(entry, reason=_FAILED), Outcome(instance, "failed", failure(instance, error))
    source = kept.source if text is None else store.add_source(str(instance.target), instance.name, text)
    entry = replace(entry, fingerprint=fingerprint, source=source)
    code = store.find_code(entry)
    return replace(entry, code=code), Outcome(instance, "up to date" if code else "built")


def _merged(earlier: Manifest, fresh: Manifest, partial: bool, adding: bool) -> Manifest:
    """The fresh entries, and what they do not cover of the earlier ones."""
    targets = dict(earlier.targets)
    for target, entries in fresh.targets.items():
        old = targets.get(target, ())
        if adding:
            targets[target] = tuple({entry.name: entry for entry in (*old, *entries)}.values())
        else:
            targets[target] = _with_operators_replaced(old, entries) if partial else entries
    everything = [entry for entries in targets.values() for entry in entries]
    recipes = {**earlier.recipes, **fresh.recipes}
    used = {functor_in(name) for e in everything for name in (e.functor, e.epilogue) if name}
    functors = {functor.name: functor for functor in earlier.functors if functor.name in used}
    functors |= {functor.name: functor for functor in fresh.functors}
    formulas = {formula.name: formula for formula in (*earlier.formulas, *fresh.formulas)}
    keeps_some = partial or adding or earlier.targets.keys() - fresh.targets.keys()
    kept = earlier if keeps_some else Manifest({}, {})
    return Manifest(
        dict(sorted(targets.items())),
        {key: recipes[key] for key in sorted({entry.recipe for entry in everything})},
        tuple(functors[name] for name in sorted(functors)),
        tuple(sorted({*fresh.plugins, *kept.plugins})),
        fresh.tiles or kept.tiles,
        fresh.instances_file or kept.instances_file,
        tuple(formulas[name] for name in sorted(formulas.keys() & {entry.op for entry in everything})),
    )


def _with_operators_replaced(
    old: Sequence[BuiltInstance], new: Sequence[BuiltInstance]
) -> tuple[BuiltInstance, ...]:
    """The new entries take the places of the old ones of their operators and functors."""
    covered = {(entry.op, entry.functor) for entry in new}
    waiting = iter(new)
    in_place = [next(waiting, None) if (entry.op, entry.functor) in covered else entry for entry in old]
    return (*filter(None, in_place), *waiting)
