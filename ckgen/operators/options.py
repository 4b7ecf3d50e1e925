"""The choices that are compiled into an operator, and the words that spell them in names and files.

A word is only a spelling. Caches and PyTorch's graphs hold an operator or its text, so defining a name again
changes no call that exists.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, get_args

from ckgen.errors import InputError

# Each of these words ends that of a variant which is made from another.
_GRADIENT = re.compile(r"(?:(\w+)_)?backward_([0-3]+)_([dnst]+)", re.ASCII)
_SAVING = re.compile(r"(?:(\w+)_)?saving", re.ASCII)
_PART = re.compile(r"(?:(\w+)_)?(rows|sums|flat)(\d\d?)to(\d\d?)_([a-z]+)_([a-z]+)", re.ASCII)


@dataclass(frozen=True)
class Options:
    """A subclass has a field for each choice. It may raise ValueError for choices that do not go together.

    Its word joins the fields with `_`, in order. A true bool gives its name, a text or other options give
    their own word, and a count is appended to what precedes it.
    """

    @property
    def word(self) -> str:
        return "".join(_spelt(field.name, getattr(self, field.name)) for field in fields(self))[1:]

    @property
    def label(self) -> str | None:
        """What stands for them in an instance's name. It may leave out what its dtypes and epilogue say."""
        return self.word or None

    follows_shapes: ClassVar[bool] = False  # whether `fitted` looks at the tensors' shapes

    def fitted(self, given: Mapping[str, Any]) -> "Options":
        """With the choices that follow from a call's tensors and settings, or from an instance's dtypes."""
        return self

    def differentiated(self, scalars: Mapping[str, float]) -> "Options":
        """The options of the variant from whose program a call's gradient is derived."""
        return self


@dataclass(frozen=True)
class Named(Options):
    """One of several computations, as a functor or a reduction is."""

    name: str


@dataclass(frozen=True)
class Gradient(Options):
    """The options of the operator that gives another's gradients."""

    forward: Options
    given: str  # For each output, 1 if its gradient is given, 2 if its value is, 3 for both, and else 0.
    # For each input, d for its gradient, s for one that is summed onto a broadcast shape, t for full-size
    # terms whose sum that is, or n for none.
    wanted: str

    @property
    def word(self) -> str:
        return f"{self.prefix(self.forward)}_{self.given}_{self.wanted}"

    @staticmethod
    def prefix(forward: Options) -> str:
        """How the words of all the gradients of one variant start."""
        return "_".join(filter(None, (forward.word, "backward")))


@dataclass(frozen=True)
class Saving(Options):
    """The options of the operator that also gives those values of its rows which its gradient reads."""

    plain: Options

    @property
    def word(self) -> str:
        return "_".join(filter(None, (self.plain.word, "saving")))


@dataclass(frozen=True)
class Part(Options):
    """The options of one part of a plan. operators/plan_parts.py explains the letters."""

    whole: Options
    # It reduces the whole operator's rows; or it sums over other axes; or it reduces nothing.
    kind: Literal["rows", "sums", "flat"]
    known: int  # The rows' values of the stages up to this one are inputs.
    saves: int  # Those of the later stages up to this one are outputs.
    reads: str  # It has a letter for each input, and then one for the rows' values.
    writes: str  # It has a letter for each operand that is written.

    @property
    def word(self) -> str:
        own = f"{self.kind}{self.known}to{self.saves}_{self.reads}_{self.writes}"
        return "_".join(filter(None, (self.whole.word, own)))


def _spelt(name: str, value: object) -> str:
    if isinstance(value, Options):
        return f"_{value.word}"
    if isinstance(value, bool | str):
        return f"_{name if value is True else value}" if value else ""
    return str(value or "")


def functor_in(word: str) -> str:
    """The name of the functor whose gradient, or a part of that, a word spells."""
    found = _GRADIENT.fullmatch(word) or _PART.fullmatch(word)
    return functor_in(found[1] or "") if found else word


def parse_word(op: str, usual: Options, word: str) -> Options:
    """The options that a word spells, for an operator whose options are by default `usual`."""
    if word in ("", usual.word):
        return usual
    if found := _GRADIENT.fullmatch(word):
        return Gradient(parse_word(op, usual, found[1] or ""), found[2], found[3])
    if found := _SAVING.fullmatch(word):
        return Saving(parse_word(op, usual, found[1] or ""))
    if found := _PART.fullmatch(word):
        whole, kind, known, saves, reads, writes = found.groups("")
        return Part(parse_word(op, usual, whole), kind, int(known), int(saves), reads, writes)  # type: ignore[arg-type]
    if type(usual) is Options:
        raise InputError(f"{op} takes no functor")
    if found := re.fullmatch(pattern_of(type(usual)), f"_{word}", re.ASCII):
        with suppress(ValueError):
            return _from_groups(type(usual), found.groupdict())
    raise InputError(f"{op} has no variant {word!r:.80}; `ckgen.problem(...).functor` names a call's")


def _inner(kind: Any) -> Any:
    """The class of options in an annotation such as `Scale | None`; None for any other annotation."""
    return next((each for each in (kind, *get_args(kind)) if hasattr(each, "word")), None)


def pattern_of(options: type[Options]) -> str:
    """It matches an underscore and then a word, with a group for each field."""
    pieces = []
    for field in fields(options):
        if field.type is bool:
            pieces.append(f"(?P<{field.name}>_{field.name})?")
        elif field.type is int:
            pieces.append(rf"(?P<{field.name}>[1-9]\d{{0,7}})?")
        elif inner := _inner(field.type):
            pieces.append(f"(?P<{field.name}>{pattern_of(inner)}){'?' * (inner is not field.type)}")
        else:
            choices = "|".join(get_args(field.type)) or r"\w+?"
            pieces.append(f"_(?P<{field.name}>{choices})")
    return "".join(pieces)


def _from_groups(options: type[Options], groups: Mapping[str, str | None]) -> Options:
    values: dict[str, Any] = {}
    for field in fields(options):
        text = groups[field.name]
        if field.type is bool:
            values[field.name] = text is not None
        elif field.type is int:
            values[field.name] = int(text or 0)
        elif text and (inner := _inner(field.type)):
            values[field.name] = _from_groups(inner, groups)
        else:
            values[field.name] = text
    return options(**values)
