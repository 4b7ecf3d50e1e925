"""`ckgen init` and `ckgen schema`: what it takes to start a file of instances."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from ckgen.errors import CkgenError, InputError

_STARTER = """\
# Each entry is an operator on a kernel, in some dtypes, with tile parameters whose lists multiply out.
version: 1
instances:
  # Reads each row once. It takes aligned, contiguous rows of up to BlockSize x VectorsPerThread vectors.
  - op: [layernorm, softmax]
    kernel: row
    dtypes: [f16, f32]
    params: {BlockSize: 256, VectorsPerThread: [1, 4]}

  # The fallback: any shape, any strides.
  - op: [layernorm, softmax]
    kernel: sweep
    dtypes: [f16, f32]
    params: {BlockSize: 256, KThreadSliceSize: 4}
"""


def init(file: Annotated[Path, Argument(metavar="FILE")] = Path("instances.yaml")) -> None:
    """Write a small instances.yaml to start from. It never overwrites a file."""
    path = file / "instances.yaml" if file.is_dir() else file
    try:
        stream = open(path, "x")  # noqa: SIM115
    except FileExistsError:
        raise InputError(f"{path} exists already, and is left as it is") from None
    try:
        with stream:
            stream.write(_STARTER)
    except OSError as error:
        path.unlink()
        raise CkgenError(f"cannot write {path}: {error.strerror}") from None
    print(f"wrote {path}; next: ckgen build {shlex.quote(str(path))}")


def schema() -> None:
    """Print the JSON Schema of instances.yaml, for editors."""
    from ckgen.catalog.schema import schema

    print(json.dumps(schema(), indent=1))
