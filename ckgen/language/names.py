"""The names that users give to functors, operators, operands and kernels."""

import re

from ckgen.errors import InputError

# Python's keywords cannot name an argument in the first place.
_CPP_KEYWORDS = frozenset(
    """alignas alignof and_eq asm auto bitand bitor bool case catch char char16_t char32_t compl const
    const_cast constexpr decltype default delete do double dynamic_cast enum explicit export extern false
    float friend goto inline int long mutable namespace new noexcept not_eq nullptr operator or_eq private
    protected public register reinterpret_cast short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true typedef typeid typename union unsigned using virtual void
    volatile wchar_t xor xor_eq""".split()  # noqa: SIM905
)


def check_name(kind: str, name: object) -> str:
    """Names reach symbols and paths, so they are plain identifiers."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise InputError(f"{kind} {name!r} must be a letter and then at most 47 letters, digits or _")
    return name


def check_member(operator: str, name: str) -> None:
    """An operand or a scalar of a hand-written operator is a member of `Element`, under its own name."""
    if name in ("count", "index") or name in _CPP_KEYWORDS:
        owner = "C++" if name in _CPP_KEYWORDS else "Element"
        raise InputError(
            f'{operator} cannot use the name "{name}", which is {owner}\'s own; '
            "choose another, or give the operand a field="
        )
