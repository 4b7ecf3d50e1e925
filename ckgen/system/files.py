"""Files that appear whole or not at all, and are believed only if their checksum holds."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from stat import S_IMODE

from ckgen.errors import CkgenError


def checksum(content: bytes | str) -> str:
    return sha256(content.encode() if isinstance(content, str) else content).hexdigest()


def write_whole(
    path: Path, content: bytes, scratch: Path | None = None, *, durable: bool = False, mode: int | None = None
) -> None:
    """Writes `scratch`, a name that nobody else uses, and renames it. `durable` survives a power cut."""
    scratch = scratch or path.with_name(f".{os.urandom(8).hex()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with open(scratch, "xb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(scratch, path)
    except BaseException:
        with suppress(OSError):
            scratch.unlink()
        raise


def write_named(path: Path, content: bytes) -> None:
    """`write_whole` for a path that the user chose. A link stays a link, and a file keeps its permissions."""
    try:
        if path.is_file():
            write_whole(path.resolve(), content, durable=True, mode=S_IMODE(path.stat().st_mode))
        elif path.exists():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
        else:
            write_whole(Path(os.path.realpath(path)), content, durable=True)
    except OSError as error:
        raise CkgenError(f"{path}: cannot be written: {error.strerror}") from None


def read_checked(path: Path, expected: str) -> bytes | None:
    """A file's content; None if it is missing, unreadable or altered."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    return content if checksum(content) == expected else None
