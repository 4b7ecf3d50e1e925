"""Reads instances.yaml, with the files that it includes."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ckgen.backends import resolve
from ckgen.catalog.definitions import KEYS, define_all
from ckgen.catalog.entries import read_entries
from ckgen.catalog.examples import Example, has_examples, read_examples
from ckgen.catalog.named_values import read_names, with_values
from ckgen.catalog.reader import coercions as read
from ckgen.catalog.reader.document import Document
from ckgen.catalog.reader.nodes import Items, Yaml, line_of, placed
from ckgen.catalog.tile_sets import read_tile_sets
from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.migrations.lists import keys_too_new
from ckgen.operators.functors import Functor
from ckgen.paths import INSTANCES
from ckgen.plugins import load_folder

VERSION = 3
FILE_KEYS = (
    "version",
    "include",
    "targets",
    *KEYS,
    "operators",
    "templates",
    "define",
    "defaults",
    "tiles",
    "instances",
)
SHIPPED = ("shipped", "shipped_tiles")  # what `include` calls the shipped file, and its tile sets alone
MAX_INCLUDE_DEPTH = 32


class InstancesFile:
    """One list of instances. Opening it reports every mistake in it and in what it includes.

    The shipped file is known to have none, so its entries wait until their operator is asked for.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        opened: dict[Path, "InstancesFile"] | None = None,
        includers: tuple[Path, ...] = (),
    ) -> None:
        self.path = Path(path).absolute()
        self._document = document = Document(path, VERSION)
        top = self._top()
        names = read_names(document, top.get("define"))
        entries = [] if top.get("instances") is None else read.items(top["instances"], "instances")
        self._examples = list(filter(has_examples, entries))
        others = (with_values(entry, names) for entry in entries if not has_examples(entry))
        self._entries = placed(Items(others), line_of(entries))
        includes = self._includes(top.get("include"), {} if opened is None else opened, includers)
        included = [file for file, _ in includes]
        # Each file comes once, after those that it includes.
        self.parts: list[InstancesFile] = [*dict.fromkeys(p for file in included for p in file.parts), self]
        listers = (part for file, whole in includes if whole for part in file.listers)
        self.listers: list[InstancesFile] = [*dict.fromkeys(listers), self]  # the parts whose entries count
        self.plugins = document.each(top.get("operators"), self._plugin)
        self.defined = define_all(document, top)
        templates = document.each(top.get("templates"), self._folder)
        inherited = (folder for file in included for folder in file.templates)
        self.templates: tuple[Path, ...] = tuple(dict.fromkeys([*templates, *inherited]))
        targets = document.each(top.get("targets"), _target)
        inherited_targets = (target for file in included for target in file.targets)
        self.targets: tuple[str, ...] = tuple(dict.fromkeys(targets or inherited_targets))
        trusted = self.path.resolve() == INSTANCES.resolve()
        self.own_sets = read_tile_sets(document, top, names, thorough=not trusted)
        self._check_names(top)
        self._sets = {name: tiles for part in self.parts for name, tiles in part.own_sets.items()}
        self.tiles = tuple(tile for tiles in self._sets.values() for tile in tiles)
        self._whole = None if trusted else self._expand(None)
        if not trusted:
            self.examples = read_examples(document, self._examples)
        document.finish()

    def instances(self, op: str | None = None) -> list[Instance]:
        """The instances of the entries that name their tiles, for one operator or for all."""
        return self.gathered(instance for part in self.listers for instance in part.expanded(op)[0])

    def gathered(self, instances: Iterable[Instance]) -> list[Instance]:
        """These instances without repeats, each set to use this file's templates."""
        found: dict[str, Instance] = {}
        for instance in instances:
            if found.setdefault(instance.name, instance).vendor != instance.vendor:
                found[instance.name] = replace(instance, vendor=None)
        return [replace(i, templates=self.templates) if self.templates else i for i in found.values()]

    @cached_property
    def examples(self) -> list[Example]:
        """The example problems of this file's own entries."""
        return read_examples(self._document, self._examples)

    def expanded(self, op: str | None) -> tuple[list[Instance], int]:
        """The instances of its own entries, and the number of impossible combinations in those."""
        if self._whole is None:
            return self._expand(op)
        instances, dropped = self._whole
        return [instance for instance in instances if op in (None, instance.op)], dropped

    def _expand(self, op: str | None) -> tuple[list[Instance], int]:
        entries = read_entries(self._document, self._entries, self._sets, op)
        results = [entry.expand(self._document) for entry in entries]
        self._document.finish()
        return [i for instances, _ in results for i in instances], sum(dropped for _, dropped in results)

    def _top(self) -> Mapping[str, Any]:
        document = self._document
        with document.at(document.root):
            top = document.mapping(document.root, "the file", FILE_KEYS)
            for key, error in keys_too_new("instances", document.version, top):
                document.error(key, error)
            if top.get("instances") is None and not (
                top.get("include") or top.get("tiles") or top.get("formulas")
            ):
                raise InputError('the file needs "instances"')
            return top
        return {}

    def _includes(
        self, value: Yaml, opened: dict[Path, "InstancesFile"], includers: tuple[Path, ...]
    ) -> list[tuple["InstancesFile", bool]]:
        """Each file, and whether its entries come with it."""
        chain = (*includers, self.path.resolve())

        def locate(node: Yaml) -> tuple[Path, bool]:
            name = read.text(node, "a file to include")
            word = name.strip().lower()
            path = INSTANCES if word in SHIPPED else self._relative(name)
            if not os.path.isfile(path):
                raise InputError(f"cannot include {path}: it is not a file")
            if path.resolve() in chain:
                circle = [*chain[chain.index(path.resolve()) :], path]
                raise InputError(f"the includes form a cycle: {' -> '.join(file.name for file in circle)}")
            if len(chain) > MAX_INCLUDE_DEPTH:
                raise InputError(f"includes are nested past the limit of {MAX_INCLUDE_DEPTH} files")
            return path, word != "shipped_tiles"

        paths = self._document.each(value, locate)
        if value is not None and len(paths) < len(read.items(value, "include")):
            self._document.finish()  # what the missing file defines would be reported as unknown
        for path, _ in paths:
            if path.resolve() not in opened:
                opened[path.resolve()] = InstancesFile(path, opened, chain)
        return [(opened[path.resolve()], whole) for path, whole in paths]

    def _check_names(self, top: Mapping[str, Yaml]) -> None:
        """No two files may give one name to a tile set, or to different functors or formulas."""
        owners: dict[tuple[str, str], tuple[InstancesFile, object]] = {}
        for part in self.parts:
            sets = [("tile set", name, name, part) for name in part.own_sets]
            kinds = (("functor" if isinstance(each, Functor) else "formula", each) for each in part.defined)
            defined = [(kind, each.name, top.get(f"{kind}s"), each) for kind, each in kinds]
            for kind, name, place, meaning in (*sets, *defined):
                owner, earlier = owners.setdefault((kind, name.lower()), (part, meaning))
                if earlier != meaning:
                    cause = f'{kind} "{name}" is defined in both {owner.path} and {part.path}'
                    self._document.error(place if part is self else top["include"], cause)

    def _relative(self, name: str) -> Path:
        return self.path.parent / os.path.expanduser(name)

    def _folder(self, node: Yaml) -> Path:
        folder = self._relative(read.text(node, "a folder"))
        if not os.path.isdir(folder):
            raise InputError(f"{folder} is not a folder")
        return folder.resolve()

    def _plugin(self, node: Yaml) -> Path:
        folder = self._folder(node)
        load_folder(folder)
        return folder


def _target(node: Yaml) -> str:
    name = read.text(node, "a target").strip()
    with suppress(InputError):
        return resolve(name)[1].name
    return resolve(name.lower())[1].name
