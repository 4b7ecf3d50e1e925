"""Where the shipped files and the user's cache are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
_SHIPPED = PACKAGE / "shipped" if (PACKAGE / "shipped").is_dir() else PACKAGE.parent  # wheel, checkout

TEMPLATES = _SHIPPED / "templates"
INSTANCES = _SHIPPED / "instances.yaml"
WORKLOADS = _SHIPPED / "workloads.yaml"


def user_cache() -> Path:
    """The user's cache folder for ckgen, whatever CKGEN_CACHE_DIR says."""
    from platformdirs import user_cache_path

    try:
        return user_cache_path("ckgen").expanduser()
    except RuntimeError:  # the user has no home; nothing can be written here, so code stays in memory
        return Path(os.devnull, "ckgen")


def cache_dir() -> Path:
    """Where code compiled on first use is kept."""
    return Path(os.environ.get("CKGEN_CACHE_DIR") or user_cache())
