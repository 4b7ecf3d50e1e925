"""The text of a call in an exported PyTorch program."""

from typing import Any

from ckgen.errors import InputError

SITE_VERSION = 2


def current_site(stored: Any) -> dict[str, Any]:
    """Version 1 is a list. It names its functors, which the program must then define."""
    if isinstance(stored, list):
        op, settings, epilogue, given, formula = stored
        word = settings.get("functor") or settings.get("name")
        fields = {"op": op, "word": word or "", "settings": settings, "given": given}
        return {**fields, "formula": formula, "functor": None, "epilogue": epilogue}
    if stored["version"] > SITE_VERSION:
        raise InputError("this program was exported by a newer ckgen; upgrade ckgen")
    return stored
