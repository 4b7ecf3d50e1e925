"""`ckgen init` and `ckgen schema`: what it takes to start a file of instances."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from ckgen.errors import CkgenError, InputError

SCHEMA_NAME = "instances.schema.json"
_STARTER = f"""\
# yaml-language-server: $schema={SCHEMA_NAME}
version: 3
# include: [shipped_tiles]  # adds the tile sets that ckgen ships; `shipped` adds what it builds, too

# A tile set serves every operator that its kernel can run. Lists of parameters multiply out.
tiles:
  # Reads each row once. It takes aligned, contiguous rows of up to BlockSize x VectorsPerThread vectors.
  my_rows: {{kernel: row, params: {{BlockSize: 256, VectorsPerThread: [1, 4]}}}}
  # Takes any shape and any strides.
  my_fallback: {{kernel: sweep, params: {{BlockSize: 256, KThreadSliceSize: 4}}}}

# What `ckgen build` compiles.
instances:
  - op: [layernorm, softmax]
    dtypes: [f16, f32]
    tiles: [my_rows, my_fallback]
"""


def init(file: Annotated[Path, Argument(metavar="FILE")] = Path("instances.yaml")) -> None:
    """Write a small instances.yaml to start from, and its schema for editors. It never overwrites a file."""
    path = file / "instances.yaml" if file.is_dir() else file
    if not _create(path, _STARTER):
        raise InputError(f"{path} exists already, and is left as it is")
    beside = f" and {SCHEMA_NAME}" if _create(path.with_name(SCHEMA_NAME), _schema_text()) else ""
    print(f"wrote {path}{beside}; next: ckgen build {shlex.quote(str(path))}")


def schema() -> None:
    """Print the JSON Schema of instances.yaml, for editors."""
    print(_schema_text(), end="")


def _schema_text() -> str:
    from ckgen.catalog.schema import schema

    return json.dumps(schema(), indent=1) + "\n"


def _create(path: Path, text: str) -> bool:
    """Writes a new file, and gives False if one is there already."""
    try:
        stream = open(path, "x")  # noqa: SIM115
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write(text)
    except OSError as error:
        path.unlink()
        raise CkgenError(f"cannot write {path}: {error.strerror}") from None
    return True
