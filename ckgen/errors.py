"""The errors that a user can cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class CkgenError(Exception):
    """The work failed or could not run. The base of every error that a user can cause."""


class InputError(CkgenError):
    """An argument or a file is wrong. The command line exits with status 2."""


class ArgumentError(InputError, TypeError):
    """A call's arguments do not fit its function's signature."""


class UnsupportedProblem(CkgenError):
    """No instance can run a problem. The message has the nearest ones and why each refused."""


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`; it suggests the nearest."""
    spellings = {choice.lower(): choice for choice in known}
    text = str(name)[:80]
    close = get_close_matches(text.lower(), spellings)
    # Short words are alike by chance, so one of those must also start as the text does.
    if nearest := [word for word in close if len(text) > 4 or word[:1] == text[:1].lower()]:
        return InputError(f'unknown {kind} "{text}"; did you mean "{spellings[nearest[0]]}"?')
    return InputError(f'unknown {kind} "{text}"; known: {", ".join(spellings.values()) or "none"}')


def printable(text: str) -> str:
    """A user's text on one line, with escapes for the characters that a terminal would obey."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
