"""Describes ckgen's public surface as plain data. As a program, it writes a release's fixtures:

python tests/released/surface.py tests/data/format-2
"""

import inspect
import json
import shutil
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path

import torch
from typer.main import get_command

import ckgen
from ckgen.cli import app

# The members that the manual names. Of a class in ckgen.extend, the constructor and the fields count too.
MEMBERS = {
    "Registry": "load from_yaml from_instances instances supported select why plan preload",
    "Plan": "__call__",
    "Instance": "why_not",
    "TensorSpec": "__init__",
    "Backend": "target compiler compile devices load allocate free copy synchronize time",
}


def parameters(function):
    """Each parameter's name, kind and default, in order. A path's default differs by machine."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else shown(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def shown(default):
    return default.name if isinstance(default, Path) else repr(default)


def signatures():
    found = {}
    for module in (ckgen, ckgen.extend, ckgen.torch):
        for name in module.__all__:
            value = getattr(module, name)
            is_built_by_users = module is ckgen.extend and is_dataclass(value)
            has_signature = inspect.isfunction(value) or is_built_by_users
            found[f"{module.__name__}.{name}"] = parameters(value) if has_signature else []
            for member in MEMBERS.get(name, "").split():
                found[f"{module.__name__}.{name}.{member}"] = parameters(getattr(value, member))
    return found


def flags(command, path="ckgen"):
    found = {path: [name for parameter in command.params for name in spellings(parameter)]}
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{path} {name}")
    return found


def spellings(parameter):
    return [name for name in (*parameter.opts, *parameter.secondary_opts) if name.startswith("-")]


def surface():
    return {
        "signatures": signatures(),
        "flags": flags(get_command(app)),
        "instance_fields": [field.name for field in fields(ckgen.Instance) if field.name in PUBLIC_FIELDS],
    }


PUBLIC_FIELDS = ("name", "op", "kernel", "functor", "epilogue", "dtypes", "params", "target")


def small_model():
    """The first release patched and pickled it."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 8), torch.nn.LayerNorm(8), torch.nn.RMSNorm(8), torch.nn.BatchNorm1d(8)]
    return torch.nn.Sequential(*layers, torch.nn.GroupNorm(2, 8), torch.nn.Softmax(-1))


def write_fixtures(folder):
    (folder / "surface.json").write_text(one_entry_a_line(surface()))
    names = [instance.name for instance in ckgen.Registry.from_yaml(target="sm_90").instances()]
    (folder / "instance-names.txt").write_text("\n".join(names) + "\n")
    shutil.copy(Path(ckgen.__file__).parents[1] / "instances.yaml", folder / "shipped.yaml")


def one_entry_a_line(sections):
    blocks = []
    for title, section in sections.items():
        if isinstance(section, dict):
            body = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
            blocks.append(f' "{title}": {{\n{body}\n }}')
        else:
            blocks.append(f' "{title}": {json.dumps(section, indent=2)}')
    return "{\n" + ",\n".join(blocks) + "\n}\n"


if __name__ == "__main__":
    write_fixtures(Path(sys.argv[1]))
