"""The operators on the bits of integers, and the check that a program gives them nothing else."""

from collections.abc import Collection

from ckgen.errors import InputError
from ckgen.language.formula.primitives import BITS, TESTS
from ckgen.language.formula.programs import Program

_CURES = {"^": "; write ** for a power", "&": "; write and", "|": "; write or", "~": "; write not"}


def check_bits(program: Program, integer_names: Collection[str], bool_names: Collection[str] = ()) -> None:
    """Refuses `x ^ 2` of a real and `~(x > 0)`, since whoever writes them means something else."""
    if not program.uses(*BITS):
        return
    integers = program.integers(integer_names)
    truths: set[int] = set()
    for index, (kind, operands, atom, *_) in enumerate(program.steps):
        if kind in BITS and not integers.issuperset(operands):
            raise InputError(f"{kind} takes integers, and is given a real{_CURES.get(kind, '')}")
        if kind == "~" and operands[0] in truths:
            raise InputError("~ would turn a truth into -1 or -2, which are both true; write not")
        is_combined = kind in ("&", "|", "^") and truths.issuperset(operands)
        if kind in TESTS or is_combined or (kind == "input" and atom in bool_names):
            truths.add(index)
