"""An expression in an unknown count, folded by its bounds, gives what it gives for each count."""

import random

import pytest

from ckgen.errors import InputError
from ckgen.language.integers.partial import PartialScope, SymbolEvaluator
from ckgen.language.integers.rules import evaluate
from ckgen.language.integers.symbols import Count, Symbol

BINARY = [f"({{}} {sign} {{}})" for sign in (*"+-*%<>", "//", "<=", ">=", "==", "!=", "and", "or")]
FORMS = [*BINARY, *(f"{name}({{}}, {{}})" for name in ("min", "max", "gcd", "cdiv"))]
FORMS += ["(not {})", "(-{})", "abs({})", "pow2_up({})", "pow2_down({})", "where({}, {}, {})", "({}) ** 2"]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["n", "n", "(4 * n)", "(12 * n - 8)", *map(str, (0, 1, 2, 4, 7, 12, -3, 100))])
    form = rng.choice(FORMS)
    return form.format(*(expression(rng, depth - 1) for _ in range(form.count("{}"))))


def test_random_expressions_agree_with_plain_evaluation():
    rng, compared = random.Random(0), 0
    for _ in range(4000):
        text, low = expression(rng, rng.randint(1, 4)), rng.randint(1, 30)
        count = Count(low, low + rng.randint(1, 9), low)
        try:
            result = PartialScope({}, {}, {"n": count.symbol}).evaluate(text)
        except InputError:
            continue
        program = SymbolEvaluator(count.guards)
        slot = program.slot(result)
        for n in range(count.low, count.high + 1):
            try:
                expected, numbers = evaluate(text, {"n": n}), program.run(n)
            except (InputError, ArithmeticError):
                continue
            if numbers:
                assert numbers[slot] == expected, (text, n)
                compared += 1
    assert compared > 15_000


def test_what_is_the_same_over_the_range_is_an_int():
    n = Count(1025, 1280, 1279).symbol
    assert [264 // n, 768 * n % 8, 768 * n // n, n * 768 == 768 * n, n < 2**31] == [0, 0, 768, True, True]
    assert isinstance(n % 8, Symbol) and not n.count.guards


def test_an_undecided_branch_leaves_a_guard():
    count = Count(9, 14, 13)
    assert max(count.symbol, 11) is count.symbol
    assert [n for n in range(9, 15) if SymbolEvaluator(count.guards).run(n)] == [11, 12, 13, 14]


def test_a_fraction_cannot_be_left_open():
    with pytest.raises(InputError, match="open number of rows"):
        PartialScope({}, {}, {"n": Count(2, 9, 5).symbol}).evaluate("n / 2")
