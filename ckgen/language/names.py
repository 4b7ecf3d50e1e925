"""The names that users give to functors, operators, operands and kernels."""

import re

from ckgen.errors import InputError


def check_name(kind: str, name: object) -> str:
    """Names reach symbols and paths, so they are plain identifiers."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise InputError(f"{kind} {name!r} must be a letter and then at most 47 letters, digits or _")
    return name
