"""Changes a file that other threads and processes may be reading or changing."""

import os
from collections.abc import Callable
from pathlib import Path

from ckgen.catalog.reader.document import Document
from ckgen.errors import CkgenError
from ckgen.system.files import write_named

LOCK_SECONDS = 60


def rewrite(
    path: str | os.PathLike[str], change: Callable[[Document | None], str | None], newest_version: int = 1
) -> None:
    """Under a lock, replaces a file by the text that `change` returns, unless that is None.

    `change` is given what the file holds, or None if it is missing or empty.
    """
    from filelock import FileLock

    file = Path(os.path.realpath(path))
    try:
        if file.exists() and not (file.is_file() and os.access(file, os.W_OK)):
            raise PermissionError("it is not a writable file")
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock"), timeout=LOCK_SECONDS):
            text = change(Document(path, newest_version) if file.exists() and file.stat().st_size else None)
            if text is not None:
                Document(
                    path, newest_version, source=text
                ).finish()  # never write what is past the limits of reading
                write_named(Path(path), text.encode())
    except OSError as error:
        raise CkgenError(f"{os.fspath(path)}: cannot be written: {error.strerror or error}") from None
