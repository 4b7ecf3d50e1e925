"""One file to attach to a bug report: the machine, a short verify and a short bench on its best device."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE, STDOUT

import yaml

from ckgen.checks.matrix import verify
from ckgen.cli.machine import findings
from ckgen.errors import CkgenError, InputError
from ckgen.selection.registry import Registry
from ckgen.selection.source import Source
from ckgen.system.children import start
from ckgen.system.files import write_named

VERSION = 1


def write_report(path: Path, say: Callable[[str], None]) -> bool:
    """Returns whether everything passed. A part that cannot run is reported, and the others still do."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file for the report")
    lines = [f"ckgen report, version {VERSION}", "", *map(str, findings())]
    try:
        passed = _run_parts(Source().open(), lines, say)
    except CkgenError as error:  # A GPU that is there and cannot be used is what a report is most needed for.
        lines += ["", f"FAILED {error}"]
        passed = False
    write_named(path, "\n".join([*lines, ""]).encode())
    return passed


def _run_parts(registry: Registry, lines: list[str], say: Callable[[str], None]) -> bool:
    """Adds each part's outcome to `lines`, and returns whether all passed."""
    passed = True
    for title, part in (("verify", _verify), ("bench", _bench)):
        say(f"running a short {title} on {registry.target}")
        lines += ["", f"{title} on {registry.target}"]
        try:
            for text, good in part(registry):
                lines.append(text)
                passed &= good
        except CkgenError as error:
            lines.append(f"FAILED {error}")
            passed = False
    return passed


def _verify(registry: Registry) -> Iterator[tuple[str, bool]]:
    """An instance of each kernel, and on a GPU of each operator on each kernel."""
    on_cpu = registry.target.startswith("cpu")
    sample = {(i.kernel, on_cpu or i.op): i for i in reversed(registry.instances())}
    for verdict in verify(Source(), list(sample.values())):
        name = verdict.instance.name
        reason = verdict.reason
        yield f"FAILED {name}\n{reason}" if reason else f"ok {name} ({verdict.problems} problems)", not reason


def _bench(registry: Registry) -> Iterator[tuple[str, bool]]:
    """Runs a short bench in a process of its own, since a faulty kernel may end that."""
    shape = [4, 1024] if registry.target.startswith("cpu") else [8192, 1024]
    rows = [{"op": op, "dtype": "f16", "shape": list(shape)} for op in ("layernorm", "softmax", "add")]
    with tempfile.TemporaryDirectory(prefix="ckgen-") as folder:
        workloads = Path(folder, "workloads.yaml")
        workloads.write_text(yaml.safe_dump({"version": 1, "workloads": rows}))
        arguments = ("bench", str(workloads), "--peers", "none")
        with start("ckgen", *arguments, stdout=PIPE, stderr=STDOUT, errors="replace") as child:
            output = child.stdout.read()
    yield output.rstrip(), True
    if child.returncode:
        yield f"FAILED with status {child.returncode}", False
