"""Code compiled on first use, kept between processes.

There are no locks: every file is renamed into place, and racing processes write the same bytes.
"""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ckgen import paths
from ckgen.backends import resolve
from ckgen.builder import codegen
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.system.files import checksum, read_checked, write_whole

if TYPE_CHECKING:
    from concurrent.futures import Executor

VERSION = 1
_OWN_FILE = re.compile(r"\w+-[0-9a-f]{32}\.[\w.]+")

_by_record: dict[Path, bytes] = {}
_by_checksum: dict[str, bytes] = {}  # so that the instances of a batch share one object


@dataclass(frozen=True)
class CachedInstance:
    name: str
    target: str
    source: Path
    code: Path  # the instances of a batch share it
    size: int  # of that file, in bytes


def compiled(instance: Instance) -> bytes:
    """The code object that holds `instance.symbol`."""
    instance = _targeted(instance)
    backend, target = resolve(str(instance.target))
    record = _record(instance, backend.compiler())
    if (code := _find(record)) is not None:
        return code
    from ckgen.builder.workers import Compilers

    with closing(Compilers()) as compilers:
        compilers.prepare(backend)
        source = codegen.source(instance)
        try:
            code = compilers.compile(backend, target, source)
        except CkgenError as error:
            raise CkgenError(_failure(instance, error, source, record.with_suffix(".hip"))) from None
    return _keep(code, {instance: record})


def _failure(instance: Instance, error: CkgenError, source: str, path: Path) -> str:
    """Leaves the source at `path` for the user to read, if the cache can be written."""
    from ckgen.builder.batching import failure

    with suppress(OSError):
        _write(path, source.encode())
        return f"{failure(instance, error)}\nIts source is {path}"
    return failure(instance, error)


def compile_ahead(
    instances: Iterable[Instance],
    *,
    jobs: int | None = None,
    executor: "Executor | None" = None,
    progress: Callable[[int, int], None] | None = None,
) -> dict[Instance, str]:
    """Fills the cache, in batches, and returns the failures. `progress` is given the done and the total."""
    from ckgen.builder.batching import BATCH, compile_batches, failure
    from ckgen.builder.workers import count_jobs

    given = {_targeted(instance): instance for instance in instances}
    compilers = {name: resolve(str(name))[0].compiler() for name in {instance.target for instance in given}}
    failures = {}
    missing = {}
    for instance in given:
        if reason := instance.target_refusal():
            failures[given[instance]] = f"{instance.name} {reason}"
        elif _find(record := _record(instance, compilers[instance.target])) is None:
            missing[instance] = record
    done = 0
    size = min(BATCH, -(-len(missing) // count_jobs(jobs)))
    with closing(compile_batches(missing, jobs, executor, size)) as results:
        for result in results:
            if result.error is None:
                _keep(result.code, {instance: missing[instance] for instance in result.instances})
            else:
                failures |= {given[i]: failure(i, result.error) for i in result.instances}
            done += len(result.instances)
            if progress:
                progress(done, len(missing))
    return failures


def entries() -> list[CachedInstance]:
    found = []
    for path in _own_files():
        if path.suffix == ".json" and (listed := _read(path)):
            with suppress(OSError):
                name = path.name.partition("-")[0]
                code = listed[0]
                found.append(
                    CachedInstance(
                        name, path.parent.name, path.with_suffix(".hip"), code, code.stat().st_size
                    )
                )
    return found


def clear() -> int:
    """Removes what this module wrote, and nothing else. Returns the bytes freed."""
    _by_record.clear()
    _by_checksum.clear()
    freed = 0
    files = list(_own_files())
    for path in files:
        try:
            freed += path.lstat().st_size
            path.unlink()
        except FileNotFoundError:
            continue
        except OSError as error:
            raise CkgenError(f"cannot remove {path}: {error.strerror}") from None
    for folder in (*{path.parent for path in files}, _root()):
        with suppress(OSError):
            folder.rmdir()
    return freed


def _root() -> Path:
    return paths.cache_dir() / "compiled"


def _own_files() -> Iterator[Path]:
    return (path for path in sorted(_root().glob("*/*")) if _OWN_FILE.fullmatch(path.name))


def _targeted(instance: Instance) -> Instance:
    return instance if instance.target else replace(instance, target="cpu-wave64")


def _record(instance: Instance, compiler: str) -> Path:
    """The small file that names an instance's code object. Its source lies beside it."""
    target = resolve(str(instance.target))[1].name
    key = checksum(f"{VERSION} {codegen.fingerprint(instance)} {target} {compiler}")
    return _root() / target / f"{instance.name[:200]}-{key[:32]}.json"


def _read(record: Path) -> tuple[Path, str] | None:
    """The code object's path and checksum."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        fields = json.loads(record.read_bytes())
        if (fields["version"], fields["record"]) == (VERSION, record.name) and _OWN_FILE.fullmatch(
            fields["code"]
        ):
            return record.with_name(fields["code"]), str(fields["sha256"])
    return None


def _find(record: Path) -> bytes | None:
    if record not in _by_record and (listed := _read(record)):
        path, digest = listed
        if (code := _by_checksum.get(digest) or read_checked(path, digest)) is not None:
            _by_record[record] = _by_checksum.setdefault(digest, code)
    return _by_record.get(record)


def _keep(code: bytes, records: dict[Instance, Path]) -> bytes:
    digest = checksum(code)
    first, record = next(iter(records.items()))
    code = _by_checksum.setdefault(digest, code)
    _by_record.update(dict.fromkeys(records.values(), code))
    name = f"code-{digest[:32]}{resolve(str(first.target))[0].suffix}"
    with suppress(OSError):  # a full or read-only cache: this process goes on from memory
        _write(record.with_name(name), code)
        for instance, record in records.items():
            _write(record.with_suffix(".hip"), codegen.source(instance).encode())
            fields = {"version": VERSION, "record": record.name, "code": name, "sha256": digest}
            _write(record, json.dumps(fields).encode())
    return code


def _write(path: Path, content: bytes) -> None:
    write_whole(path, content, path.with_name(f"partial-{os.urandom(16).hex()}.tmp"))
