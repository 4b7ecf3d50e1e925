"""Files that appear whole or not at all, and are believed only if their checksum holds."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path


def checksum(content: bytes | str) -> str:
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def write_whole(path: Path, content: bytes, scratch: Path, *, durable: bool = False) -> None:
    """Writes `scratch`, a name that nobody else uses, and renames it. `durable` survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(scratch, "xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except BaseException:
        with suppress(OSError):
            scratch.unlink()
        raise


def read_checked(path: Path, expected: str) -> bytes | None:
    """A file's content; None if it is missing, unreadable or altered."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if checksum(content) == expected else None
