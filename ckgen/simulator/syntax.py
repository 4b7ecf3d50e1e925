"""Reads a line of AMD's assembly, as LLVM's disassembler prints it."""

import re
import struct
from functools import lru_cache
from typing import NamedTuple

from ckgen.simulator.interface import Kind


class NotModelled(Exception):
    """The simulator does not know an instruction, or this form of it."""


class ParsedOperand(NamedTuple):
    """Its fields are those of interface.Operand."""

    value: int
    kind: Kind = Kind.INTEGER
    words: int = 1
    shift: int = 0
    bits: int = 0
    sign_extends: bool = False
    preserves: bool = False
    is_half: bool = False
    absolute: bool = False
    negated: bool = False

    def half(self, which: int) -> "ParsedOperand":
        """The low or high 16 bits. Writing them leaves the others as they are."""
        return self._replace(shift=16 * which, bits=16, preserves=True)

    def part(self, which: int, words: int = 1) -> "ParsedOperand":
        """One of the equal parts of a run of registers, or a word of an inline constant."""
        if self.kind >= Kind.SCALAR:
            return self._replace(value=self.value + which * words, words=words)
        if not which:
            return self
        return ParsedOperand(self.value >> 32 if self.kind == Kind.INTEGER else 0)

    def overlaps(self, other: "ParsedOperand") -> bool:
        return self.kind == other.kind and -other.words < other.value - self.value < self.words


class Statement(NamedTuple):
    name: str
    operands: list[ParsedOperand]
    modifiers: dict[str, str]  # `offset:4` gives "4", and `clamp` gives "".

    def flags(self, modifier: str, default: int = 0) -> list[int]:
        """Takes a modifier such as `op_sel:[1,0]` away, and gives its list."""
        listed = re.findall(r"\d+", self.modifiers.pop(modifier, ""))
        return [*map(int, listed)] or [default] * len(self.operands)

    def number(self, modifier: str) -> int:
        """Takes a modifier such as `offset:-4` away, and gives its value."""
        return int(self.modifiers.pop(modifier, "0"), 0)


TRAP_REGISTERS = 108
_FILES = {
    "s": (Kind.SCALAR, 0),
    "ttmp": (Kind.SCALAR, TRAP_REGISTERS),
    "v": (Kind.VECTOR, 0),
    "a": (Kind.VECTOR, 256),
}
_NAMED = {
    "off": ParsedOperand(0),
    "null": ParsedOperand(0),
    "m0": ParsedOperand(124, Kind.SCALAR),
    "src_shared_base": ParsedOperand(1 << 60),
    "src_private_base": ParsedOperand(1 << 61),
    **{
        name + suffix: ParsedOperand(first + word, Kind.SCALAR, words)
        for name, first in (("flat_scratch", 102), ("vcc", 106), ("exec", 126))
        for suffix, word, words in (("", 0, 2), ("_lo", 0, 1), ("_hi", 1, 1))
    },
}
_REGISTER = re.compile(r"(s|ttmp|v|a)\[?(\d+)(?::(\d+)\])?(?:\.([lh]))?")
_WRAPPERS = (
    (re.compile(r"-(\D.*)|neg\((.*)\)"), "negated"),
    (re.compile(r"\|(.*)\|"), "absolute"),
    (re.compile(r"sext\((.*)\)"), "sign_extends"),
)


def parse(text: str) -> Statement:
    name, _, rest = text.partition(" ")
    *firsts, last = rest.split(", ")
    words = last.split()
    modifiers = dict(word.partition(":")[::2] for word in words[1:])
    return Statement(name, [operand(word) for word in (*firsts, *words[:1])], modifiers)


@lru_cache(maxsize=4096)
def operand(text: str) -> ParsedOperand:
    if text in _NAMED:
        return _NAMED[text]
    if match := _REGISTER.fullmatch(text):
        file, first, last, half = match.groups()
        kind, base = _FILES[file]
        whole = ParsedOperand(base + int(first), kind, int(last or first) - int(first) + 1)
        return whole.half("lh".index(half)) if half else whole
    for pattern, field in _WRAPPERS:
        if match := pattern.fullmatch(text):
            return operand(match[1] or match[2])._replace(**{field: True})  # type: ignore[arg-type]
    if match := re.fullmatch(r"lit\((.*)\)", text):
        return operand(match[1])
    if re.fullmatch(r"-?\d+\.\d+", text):
        return ParsedOperand(struct.unpack("Q", struct.pack("d", float(text)))[0], Kind.REAL)
    if re.fullmatch(r"0x[0-9a-f]{1,8}", text):
        return ParsedOperand(int(text, 0), Kind.LITERAL)
    if re.fullmatch(r"-?(0x[0-9a-f]+|\d+)", text):
        return ParsedOperand(int(text, 0))
    raise NotModelled(f"the operand {text}")
