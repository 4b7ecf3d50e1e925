"""Installs packages from conda-forge into a folder, with no conda."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ckgen.errors import CkgenError


def install(
    packages: Sequence[str], prefix: Path, announce: Callable[[int], None], is_done: Callable[[], bool]
) -> None:
    """Replaces `prefix`, which appears whole or not at all. `announce` is given the bytes to download.

    Processes take turns, and each asks `is_done` whether another has done the work while it waited.
    """
    from filelock import FileLock

    staging = prefix.with_name(f"{prefix.name}.partial")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_name(f"{prefix.name}.lock")):
            if is_done():
                return
            try:
                shutil.rmtree(staging, ignore_errors=True)
                _download(packages, staging, announce)
                shutil.rmtree(prefix, ignore_errors=True)
                (staging / "prefix").rename(prefix)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except Exception as error:  # rattler's errors share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise CkgenError(
            f"could not fetch {', '.join(packages)} from conda-forge ({cause}); "
            f"check the network and the space in {prefix.parent}"
        ) from error


def _download(packages: Sequence[str], staging: Path, announce: Callable[[int], None]) -> None:
    import asyncio

    import rattler

    async def download() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=staging / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        announce(sum(record.size or 0 for record in records))
        await rattler.install(records, staging / "prefix", staging / "packages", show_progress=False)

    asyncio.run(download())
