"""Changes a file that other threads and processes may be reading or changing."""

import os
from collections.abc import Callable
from pathlib import Path

from ckgen.catalog.reader.document import read_source
from ckgen.errors import CkgenError
from ckgen.system.files import write_named

LOCK_SECONDS = 60


def rewrite(path: str | os.PathLike[str], change: Callable[[str], str | None]) -> None:
    """Under a lock, replaces a file by the text that `change` returns, unless that is None.

    `change` is given the file's text, which is empty if the file is missing.
    """
    from filelock import FileLock

    file = Path(os.path.realpath(path))
    try:
        if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
            raise PermissionError("it is not a writable file")
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock"), timeout=LOCK_SECONDS):
            text = change(read_source(path) if file.exists() else "")
            if text is not None:
                write_named(Path(path), text.encode())
    except OSError as error:
        raise CkgenError(f"{os.fspath(path)}: cannot be written: {error.strerror or error}") from None
