"""A build folder's manifest.json, and reading a build through it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ckgen.builder import seals
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.instances import Instance, Value
from ckgen.kernels.kernel import Recipe
from ckgen.kernels.tiles import Tile
from ckgen.migrations.manifests import VERSION, current_manifest
from ckgen.operators.formulas import Formula
from ckgen.operators.functors import BUILT_IN, DEFINED, Functor, functor
from ckgen.operators.table import is_taken, name_formula
from ckgen.system.files import read_checked
from ckgen.tensors.dtypes import BYTES

NAME = "manifest.json"
FORMAT = "ckgen build"
_OWN_FILE = re.compile(r"[A-Za-z0-9][\w.+-]*/(code/|sources/\w+-)[0-9a-f]{8,}\.[\w.]+", re.ASCII)


class DamagedManifest(InputError):
    """A manifest that cannot be read. ckgen wrote it, so a build may replace it."""


@dataclass(frozen=True)
class File:
    path: str  # within the folder; it holds a checksum of the content, so a build never overwrites another's
    sha256: str

    def __post_init__(self) -> None:
        if not _OWN_FILE.fullmatch(self.path):
            raise ValueError(f"{self.path!r:.80} is not the name of a build's file")

    def within(self, folder: Path) -> Path:
        """The file's path in a folder whose own links have been resolved."""
        path = os.path.join(folder, self.path)
        if not os.path.realpath(path).startswith(os.path.join(folder, "")):
            raise InputError(f"{path} is a link that leads out of the build folder")
        return Path(path)

    def read(self, folder: Path) -> bytes | None:
        return read_checked(self.within(folder), self.sha256)


@dataclass(frozen=True)
class BuiltInstance:
    """An instance on one target. It has code, or a reason why not."""

    name: str
    op: str
    kernel: str
    functor: str | None
    epilogue: str | None
    dtypes: Mapping[str, str]
    params: Mapping[str, Value]
    formulas: str
    recipe: str  # a key of the manifest's recipes
    reason: str | None = None
    fingerprint: str = ""  # of what the source is made from: while it holds, nothing is rendered
    compiler: str = ""  # a checksum of its identity and options
    source: File | None = None
    code: File | None = None

    def __post_init__(self) -> None:
        known = self.dtypes and all(dtype in BYTES for dtype in self.dtypes.values())
        if not known or not re.fullmatch(r"\w+", self.name, re.ASCII):
            raise ValueError(f"{self.name!r:.80} is not an instance")


@dataclass(frozen=True)
class Manifest:
    targets: Mapping[str, tuple[BuiltInstance, ...]]
    recipes: Mapping[str, Recipe]
    functors: tuple[Functor, ...] = ()
    plugins: tuple[str, ...] = ()  # the folders' names, for people; they are never run from here
    tiles: tuple[Tile, ...] = ()  # of the user's own sets, whether built or not
    instances_file: str | None = None  # relative to the folder; only where it has operators or templates
    formulas: tuple[Formula, ...] = ()

    def __post_init__(self) -> None:
        for entry in self.entries():
            if entry.recipe not in self.recipes:
                raise ValueError(f"{entry.name} has no recipe")

    def entries(self) -> Iterator[BuiltInstance]:
        return (entry for entries in self.targets.values() for entry in entries)

    def files(self) -> set[File]:
        return {file for entry in self.entries() for file in (entry.source, entry.code) if file}

    def instance(self, entry: BuiltInstance, target: str) -> Instance:
        return Instance(
            *(entry.name, entry.op, entry.kernel, entry.functor, entry.epilogue, entry.dtypes, entry.params),
            recipe=self.recipes[entry.recipe],
            formulas=entry.formulas,
            target=target,
        )

    def encode(self) -> bytes:
        """Recipes are keyed afresh, since one that an earlier release wrote may have gained fields."""
        document: dict[str, Any] = {"format": FORMAT, "version": VERSION, **asdict(self)}
        keys = {old: seals.recipe_key(recipe) for old, recipe in document["recipes"].items()}
        document["recipes"] = {
            keys[old]: document["recipes"][old] for old in sorted(keys, key=keys.__getitem__)
        }
        for target, entries in document["targets"].items():
            for entry in entries:
                entry["recipe"] = keys[entry["recipe"]]
                entry["seal"] = seals.seal(target, entry)
        return json.dumps(document, indent=1).encode() + b"\n"


def read_manifest(folder: Path) -> Manifest | None:
    """The folder's manifest, or None if it has none."""
    import msgspec

    path = folder / NAME
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise CkgenError(f"cannot read {path}: {error.strerror}") from None
    if not re.search(rb'"format":\s*"%b"' % FORMAT.encode(), content):
        raise InputError(f"{path} is not the manifest of a ckgen build; choose another folder")
    try:
        document = json.loads(content)
        if (version := document["version"]) > VERSION:
            raise InputError(
                f"{path} has version {version}, newer than this ckgen's {VERSION}; upgrade ckgen"
            )
        if version not in range(1, VERSION + 1):
            raise ValueError(f"there is no version {version}")
        seals.check(document, must_be_sealed=version > 1)
        manifest = msgspec.convert(current_manifest(document), Manifest)  # It skips unknown fields.
    except (
        msgspec.ValidationError,
        ValueError,
        TypeError,
        KeyError,
        AttributeError,
        RecursionError,
    ) as error:
        raise DamagedManifest(f"{path} is damaged ({error}); run `ckgen build` again") from None
    return manifest


class Build:
    """A build folder, read only. It needs no compiler, and none of the kernels' present definitions."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self.targets = tuple(manifest.targets)
        self.tuning = path / "tuning.yaml" if (path / "tuning.yaml").is_file() else None
        self._entries = {(t, e.name): e for t, entries in manifest.targets.items() for e in entries}
        self._code: dict[File, bytes] = {}

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Build":
        """Also defines the build's functors and formulas, except those whose names are taken."""
        folder = Path(os.path.realpath(path))
        if (manifest := read_manifest(folder)) is None:
            raise InputError(f"{path} is not a build: it has no {NAME}; `ckgen build` makes one")
        for f in manifest.functors:
            if f.name not in DEFINED and f.name not in BUILT_IN:
                functor(f.name, f.inputs, f.exprs, dict(f.params), derivative=f.derivative)
        for formula in manifest.formulas:
            if not is_taken(formula.name):
                name_formula(formula)
        return cls(folder, manifest)

    def instances(self, target: str) -> list[Instance]:
        """The instances that have code, in the order in which they were listed."""
        return [self.manifest.instance(entry, target) for entry in self._listed(target) if entry.code]

    def left_out(self, target: str) -> dict[str, str]:
        """Why each instance that has no code was left out, by its name."""
        return {entry.name: str(entry.reason) for entry in self._listed(target) if not entry.code}

    def code(self, instance: Instance) -> bytes:
        file = self._file(instance, "code")
        if file not in self._code:
            self._code.setdefault(file, self._read(file))
        return self._code[file]

    def source(self, instance: Instance) -> str:
        return self._read(self._file(instance, "source")).decode()

    def _listed(self, target: str) -> tuple[BuiltInstance, ...]:
        if target not in self.targets:
            raise InputError(
                f"{self.path} was built for {', '.join(self.targets) or 'nothing'}, not {target}"
            )
        return self.manifest.targets[target]

    def _file(self, instance: Instance, kind: str) -> File:
        if file := getattr(self._entries.get((str(instance.target), instance.name)), kind, None):
            return file
        raise InputError(f"{self.path} has no {kind} of {instance.name} for {instance.target}")

    def _read(self, file: File) -> bytes:
        if (content := file.read(self.path)) is None:
            path = self.path / file.path
            fault = "fails its checksum" if os.access(path, os.R_OK) else "is missing or unreadable"
            raise CkgenError(f"{path} {fault}; run `ckgen build` again, and load the build again")
        return content
