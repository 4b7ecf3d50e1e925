"""The flags that commands share, and what they select."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ckgen.backends import resolve, rocm
from ckgen.backends.hip import HipBackend
from ckgen.cli.output import note
from ckgen.errors import InputError, unknown
from ckgen.kernels.instances import Instance
from ckgen.operators.table import split_name
from ckgen.selection.registry import Registry
from ckgen.selection.source import Source

if TYPE_CHECKING:
    from ckgen.catalog.workloads import Workload

BuildFlag = Annotated[
    Path | None, Option("--build", metavar="DIR", help="A folder that `ckgen build` wrote.")
]
InstancesFlag = Annotated[
    Path | None, Option("--instances", metavar="FILE", help="A file of instances. [default: the shipped one]")
]
TargetFlag = Annotated[
    str | None,
    Option(
        "--target", metavar="T", help="[default: the GPU found, else the build's only one, else cpu-wave64]"
    ),
]
OpFlag = Annotated[str | None, Option("--op", metavar="OP", help="Only this operator or functor.")]
InstanceFlag = Annotated[
    str | None,
    Option("--instance", metavar="GLOB", help="Only instances so named. A whole name need not be listed."),
]
SetFlag = Annotated[str | None, Option("--set", metavar="SET[,SET]", help="Only the rows of these sets.")]
TuningFlag = Annotated[
    Path | None,
    Option("--tuning", metavar="FILE", help="A tuning file. [default: CKGEN_TUNING, or the build's]"),
]
BatchInvariantFlag = Annotated[
    bool, Option("--batch-invariant", help="Choose without regard to the rows' number.")
]
JsonFlag = Annotated[bool, Option("--json", help="Print only a JSON list.")]
JobsFlag = Annotated[int | None, Option("--jobs", "-j", min=1, metavar="N", help="[default: every core]")]

# A command that takes a workload row as flags has a RowWords argument, and is registered with ROW_SETTINGS.
RowWords = Annotated[
    list[str] | None,
    Argument(
        metavar="OP --KEY VALUE",
        help="A workload row as flags: layernorm --shape 64x1024 --dtype f16 --save-stats --no-gamma",
    ),
]
ROW_SETTINGS = {"ignore_unknown_options": True}


def open_registry(
    build: Path | None,
    instances: Path | None,
    target: str | None,
    op: str | None = None,
    instance: str | None = None,
    *,
    tuning: Path | None = None,
    batch_invariant: bool = False,
) -> tuple[Registry, Source]:
    """The registry that the flags choose. Says on stderr which it is."""
    source = Source(build, instances, target, op, instance)
    registry = source.open(tuning, batch_invariant)
    note(f"using {source} for {registry.target}")
    return registry, replace(source, target=registry.target)


def fetch_compiler(target: str) -> None:
    """Fetches hiprtc, saying so, if this target needs it and it is missing."""
    if isinstance(resolve(target)[0], HipBackend) and rocm.supported():
        rocm.fetch(note)


def matching(instances: Iterable[Instance], op: str | None, pattern: str | None) -> list[Instance]:
    """The instances that --op and --instance leave. It is an error if there are none."""
    name, functor = (None, None) if op is None else split_name(op)
    chosen = [
        instance
        for instance in instances
        if name in (None, instance.op)
        and functor in (None, instance.functor)
        and (pattern is None or fnmatchcase(instance.name, pattern))
    ]
    if not chosen:
        filters = " and ".join(
            f"{k} {v}" for k, v in (("--op", op), ("--instance", pattern)) if v is not None
        )
        raise InputError(f"no instance matches {filters}" if filters else "there are no instances")
    return chosen


_SHOWN_SETS = {"small": "seed", "other": "family"}  # as bench's tables call them


def matching_workloads(
    workloads: Sequence["Workload"], registry: Registry, sets: str | None, op: str | None, pattern: str | None
) -> list["Workload"]:
    """The workloads that --set and --op leave. There must be some, and --instance must serve one."""
    names = sets.split(",") if sets else []
    known = {w.set for w in workloads if w.set}
    names = [name if name in known else _SHOWN_SETS.get(name, name) for name in names]
    for name in names:
        if name not in known:
            raise unknown("set", name, sorted(known))
    name, functor = split_name(op) if op else ("", None)
    chosen = [
        w
        for w in workloads
        if (not names or w.set in names)
        and name in ("", w.problem.op)
        and functor in (None, w.problem.functor)
    ]
    if not chosen:
        raise InputError("no workload matches the filters" if workloads else "the list has no workloads")
    if pattern is not None:
        matching((i for w in chosen for i in registry.candidates(w.problem)), None, pattern)
    return chosen


def row_from(words: Sequence[str] | None, op: str | None = None) -> dict[str, Any]:
    """A workload row, for `problem_of`, from `OP --key value --key=value --switch --no-switch`."""
    row: dict[str, Any] = {}
    rest = list(words or ())
    while rest:
        word = rest.pop(0)
        key, equals, text = word[2:].partition("=") if word.startswith("--") else ("op", "=", word)
        key = key.replace("-", "_")
        value: Any = text
        if not equals and key.startswith("no_"):
            key = key[3:]
            value = False
        elif not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else True
        if key in row:
            raise InputError(f'unexpected argument "{word}"' if key == "op" else f"--{key} is given twice")
        row[key] = value
    if row.setdefault("op", op) is None:
        raise InputError("name an operator, as in: layernorm --shape 1024,1024 --dtype f16")
    return row
