"""`ckgen build`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from ckgen.backends import amd_driver, default_build_target, found_gpu, resolve, rocm
from ckgen.cli import options as o
from ckgen.cli.output import note, print_json, progress_bar, record
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.paths import INSTANCES
from ckgen.selection.candidates import Listing, listing_of, operator_meant, requested
from ckgen.selection.registry import Registry

if TYPE_CHECKING:
    from ckgen.builder.folder import Report
    from ckgen.catalog.workloads import Workload
    from ckgen.selection.listings import Catalog

_STATUS = {"built": "ok", "up to date": "ok", "left out": "refused", "failed": "failed"}


def build(
    file: Annotated[Path | None, Argument(metavar="FILE", help="[default: the shipped instances]")] = None,
    instances: Annotated[Path | None, Option("--instances", metavar="FILE", help="As FILE.")] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="T[,T...]", help="[default: the file's, else the GPU found, else gfx942]"),
    ] = None,
    op: o.OpFlag = None,
    instance: Annotated[
        list[str] | None,
        Option(metavar="GLOB", help="Add only these to the folder. A whole name need not be listed."),
    ] = None,
    out: Annotated[Path, Option(metavar="DIR", help="The build folder.")] = Path("build"),
    workloads: Annotated[
        Path | None,
        Option("--for", metavar="FILE", help="Only what these workloads select, and generic instances."),
    ] = None,
    open_rows: Annotated[
        bool, Option("--open-rows", help="With --for: serve any leading length, in rows that do not say.")
    ] = False,
    functors: Annotated[
        str | None, Option(metavar="YAML", help="Defines functors, as that key of a file does.")
    ] = None,
    formulas: Annotated[
        str | None, Option(metavar="YAML", help="Defines formulas, as that key of a file does.")
    ] = None,
    tuning: o.TuningFlag = None,
    batch_invariant: o.BatchInvariantFlag = False,
    jobs: o.JobsFlag = None,
    as_json: o.JsonFlag = False,
) -> None:
    """Compile instances into a folder. Only what has changed is compiled again."""
    from ckgen.selection import listings
    from ckgen.selection.coverage import instances_for, with_second_reductions

    if file and instances:
        raise InputError("give the file of instances once, with or without --instances")
    if open_rows and not workloads:
        raise InputError("--open-rows goes with --for")
    held = _held(out) if instance else []  # first, since a name may use one of the build's functors
    path = file or instances or INSTANCES
    catalog = listings.read_instances(path)
    _define("functors", functors)
    _define("formulas", formulas)
    names = [name.strip() for names in target or () for name in names.split(",")]
    targets = dict.fromkeys(resolve(n)[1].name for n in names or catalog.targets or [_default_target()])
    note(f"using {o.Source(instances=file or instances)} for {', '.join(targets)}")
    if tuning is None and (out / "tuning.yaml").is_file():
        tuning = out / "tuning.yaml"
    say = note if as_json else print
    reports = []
    for name in targets:
        if not workloads:
            listing: Listing = cache(partial(listings.listed, catalog.file, name))
        else:
            registry = Registry.from_yaml(path, name, tuning=tuning, batch_invariant=batch_invariant)
            # The workloads' functors replace the file's.
            listing = listing_of(instances_for(registry, _workloads(workloads), open_rows))
        chosen = _filtered(listing, catalog, op, instance or [])
        if op or instance or not workloads:
            present = [*chosen, *(each for each in held if each.target == name)] if instance else []
            chosen = with_second_reductions(chosen, listing, present)
        reports.append(_compile(chosen, catalog, name, out, op is not None, bool(instance), jobs))
        _summarise(reports[-1], name, out, say)
    if catalog.dropped:
        say(f"{catalog.dropped} impossible combinations of parameters were dropped")
    if as_json:
        outcomes = (outcome for report in reports for outcome in report.outcomes)
        print_json(
            record(each.instance, status=_STATUS[each.status], reason=each.reason) for each in outcomes
        )
    if any(report.having("failed") for report in reports):
        raise Exit(1)


def _default_target() -> str:
    """The fetch comes first, since its runtime knows which GPUs the user's settings leave visible."""
    if rocm.supported() and amd_driver.targets() and not found_gpu():
        rocm.fetch(note)
        found_gpu.cache_clear()
    return default_build_target()


def _held(out: Path) -> list[Instance]:
    """What the folder has already. Opening it defines its functors and formulas."""
    from ckgen.builder.manifest import Build

    with suppress(InputError):  # there is no build yet, or building will say what is wrong with it
        earlier = Build.open(out)
        return [instance for target in earlier.targets for instance in earlier.instances(target)]
    return []


def _define(key: str, text: str | None) -> None:
    from ckgen.catalog.definitions import define_all
    from ckgen.catalog.reader.document import Document

    if text:
        document = Document(f"--{key}", source=text)
        define_all(document, {key: document.root})
        document.finish()


def _workloads(path: Path) -> "list[Workload]":
    from ckgen.catalog.workloads import read_workloads

    workloads = read_workloads(path)
    if not workloads:
        raise InputError(f"{path} lists no workloads")
    return workloads


def _filtered(
    listing: Listing, catalog: "Catalog", op: str | None, patterns: Sequence[str]
) -> list[Instance]:
    """The instances that --op and --instance ask for, listed or not."""
    listed = listing(operator_meant(op, patterns))
    more = requested(listing, catalog.tiles, catalog.templates, op, patterns)
    known = {instance.name: instance for instance in (*listed, *more)}.values()
    if not patterns:
        return o.matching(known, op, None)
    matched = {instance for pattern in patterns for instance in o.matching(known, op, pattern)}
    return [instance for instance in known if instance in matched]


def _compile(
    chosen: Sequence[Instance],
    catalog: "Catalog",
    target: str,
    out: Path,
    partial: bool,
    adding: bool,
    jobs: int | None,
) -> "Report":
    from ckgen.builder import folder
    from ckgen.catalog.instances import InstancesFile

    shipped = InstancesFile(INSTANCES).tiles
    o.fetch_compiler(target)
    with progress_bar(f"compiling for {target}") as update:
        return folder.build(
            [instance for instance in chosen if instance.is_meant_for(target)],
            target,
            out,
            functors=catalog.functors,
            plugins=catalog.plugins,
            tiles=[tile for tile in catalog.tiles if tile not in shipped],
            instances_file=catalog.path if catalog.plugins or catalog.templates else None,
            partial=partial,
            adding=adding,
            jobs=jobs,
            progress=update,
        )


def _summarise(report: "Report", target: str, out: Path, say: Callable[[str], None]) -> None:
    for outcome in report.having("left out"):
        say(f"left out for {target}: {outcome.instance.name} {outcome.reason}")
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for outcome in report.having("failed"):
        alike[str(outcome.reason).removeprefix(outcome.instance.name)].append(str(outcome.reason))
    for first, *others in alike.values():
        note(first + (f"\n(and {len(others)} more for the same reason)" if others else ""))
    counts: Counter[str] = Counter(outcome.status for outcome in report.outcomes)
    summary = ", ".join(f"{counts[status]} {status}" for status in _STATUS if counts[status])
    say(f"{target}: {len(report.outcomes)} instances in {out}: {summary}")
