"""Changes a build folder so that it is usable at every moment.

New files never take the names of old ones, and the manifest changes in one rename. A journal names each
file before it is written: from it the next build resumes a killed one, and learns what is its to remove.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from ckgen.builder.manifest import (
    NAME,
    VERSION,
    BuiltInstance,
    DamagedManifest,
    File,
    Manifest,
    read_manifest,
)
from ckgen.errors import CkgenError, InputError
from ckgen.system.files import checksum, read_checked, write_whole

_LOCK = ".ckgen-lock"
_JOURNAL = ".ckgen-journal"
_SCRATCH = ".ckgen-partial"


@dataclass(frozen=True)
class _Note:
    """A line of the journal."""

    version: int
    file: File
    holds: tuple[str, ...]  # for a code object, the keys of its instances


def _notes(journal: Path) -> Iterator[_Note]:
    import msgspec

    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        with suppress(msgspec.DecodeError, ValueError):  # a line that a kill cut short
            yield msgspec.json.decode(line, type=_Note)


def _key(entry: BuiltInstance) -> str:
    """Equal for equal code: the source's path names the target."""
    return checksum(f"{entry.source} {entry.compiler}")


def _earlier(folder: Path) -> Manifest:
    with suppress(DamagedManifest):
        if manifest := read_manifest(folder):
            return manifest
    return Manifest({}, {})


class Store:
    """A build folder that this process has locked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.earlier = _earlier(folder)
        self._code = {_key(entry): entry.code for entry in self.earlier.entries() if entry.code}
        self._written: set[File] = set()
        self._sound: dict[File, bool] = {}
        (folder / _SCRATCH).unlink(missing_ok=True)
        for note in _notes(folder / _JOURNAL):
            self._written.add(note.file)
            if note.holds and note.version == VERSION and self.has(note.file):
                self._code |= dict.fromkeys(note.holds, note.file)

    def has(self, file: File | None) -> bool:
        """Whether the file is there, with the right checksum."""
        if file and file not in self._sound:
            self._sound[file] = file.read(self.folder) is not None
        return file is not None and self._sound[file]

    def find_code(self, entry: BuiltInstance) -> File | None:
        """What an earlier build, finished or not, made from the same source with the same compiler."""
        file = self._code.get(_key(entry))
        return file if self.has(file) else None

    def add_source(self, target: str, name: str, source: str) -> File:
        digest = checksum(source)
        return self._add(File(f"{target}/sources/{name[:200]}-{digest[:8]}.hip", digest), source.encode(), ())

    def add_code(self, target: str, suffix: str, code: bytes, holds: Iterable[BuiltInstance]) -> File:
        digest = checksum(code)
        file = File(f"{target}/code/{digest[:16]}.{suffix.lstrip('.') or 'bin'}", digest)
        return self._add(file, code, tuple(map(_key, holds)))

    def commit(self, manifest: Manifest) -> None:
        """Puts the manifest in place, then removes ckgen's files that it does not name."""
        kept = {file.path for file in manifest.files()}
        content = manifest.encode()
        for file in self.earlier.files():
            if file.path not in kept:
                self._note(file, ())
        if read_checked(self.folder / NAME, checksum(content)) is None:
            write_whole(self.folder / NAME, content, self.folder / _SCRATCH, durable=True)
        for file in self._written:
            if file.path not in kept:
                with suppress(InputError):  # a link that leads elsewhere is not ckgen's
                    file.within(self.folder).unlink(missing_ok=True)
        (self.folder / _JOURNAL).unlink(missing_ok=True)

    def _add(self, file: File, content: bytes, holds: tuple[str, ...]) -> File:
        self._note(file, holds)
        if not self.has(file):
            write_whole(file.within(self.folder), content, self.folder / _SCRATCH)
            self._sound[file] = True
        return file

    def _note(self, file: File, holds: tuple[str, ...]) -> None:
        self._written.add(file)
        with open(self.folder / _JOURNAL, "a") as journal:
            journal.write("\n" + json.dumps(asdict(_Note(VERSION, file, holds))))


@contextmanager
def open_store(path: Path) -> Iterator[Store]:
    """Waits for any other build of the folder. The system drops the lock if its owner dies."""
    folder = path.resolve()
    if not (folder / _LOCK).exists():
        _earlier(folder)  # refuses another program's folder before anything is written in it
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / _LOCK):
            yield Store(folder)
    except OSError as error:
        cause = "it is not a folder" if folder.is_file() else error.strerror or error
        raise CkgenError(f"cannot write the build in {path}: {cause}") from None
