"""Where a registry comes from, as plain data: another process, or a command, can open the same one."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ckgen.errors import InputError
from ckgen.kernels.instances import Instance
from ckgen.paths import INSTANCES
from ckgen.selection.candidates import operator_meant
from ckgen.selection.registry import Registry


@dataclass(frozen=True)
class Source:
    """A build folder, else a file of instances, else the shipped file."""

    build: Path | None = None
    instances: Path | None = None  # beside a build, it only brings the user's operators
    target: str | None = None
    op: str | None = None  # the filters, which may ask the tile sets for instances that are not listed
    instance: str | None = None

    def open(self, tuning: Path | None = None, batch_invariant: bool = False) -> Registry:
        if self.build is None:
            path = self.instances or INSTANCES
            registry = Registry.from_yaml(path, self.target, tuning=tuning, batch_invariant=batch_invariant)
            registry.pool.enlist(self.op, self.instance)
            return registry
        if self.instances:
            from ckgen.catalog.instances import InstancesFile

            if not any(part.plugins for part in InstancesFile(self.instances).parts):
                raise InputError("give --build or --instances, not both")
        return Registry.load(self.build, self.target, tuning=tuning, batch_invariant=batch_invariant)

    def listed(self, registry: Registry) -> list[Instance]:
        """The instances of its registry. Some that the filters would leave out are missing."""
        return registry.instances(operator_meant(self.op, [self.instance] if self.instance else []))

    def flags(self) -> str:
        """The command line's options that open this source again, without the filters."""
        given = {"--build": self.build, "--instances": self.instances, "--target": self.target}
        return shlex.join(word for flag, value in given.items() if value for word in (flag, str(value)))

    def __str__(self) -> str:
        if self.build:
            return f"the build in {self.build}"
        return str(self.instances or f"the shipped instances ({INSTANCES})")
