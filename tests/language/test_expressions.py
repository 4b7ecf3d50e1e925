import numpy as np
import pytest

from ckgen.builder.formula_code import inline
from ckgen.errors import InputError
from ckgen.language.expressions import check, names_in, parse
from ckgen.language.formula.evaluation import Evaluator
from ckgen.language.integers import rules
from ckgen.language.integers.rules import Rule, evaluate
from ckgen.operators.functors import Functor

NAMES = {"a": 7, "b": 2, "list": (4, 5), "x.run": 3}


@pytest.mark.parametrize(
    "text, value",
    [
        ("a + b * 3 - -1", 14),
        ("a // b + a % b + b ** 3", 12),
        ("a / b", 3.5),
        ("1 < b < a", True),
        ("1 < a < b", False),
        ("not a == 7 or b != 2", False),
        ("a and b", True),
        ("a if b > 2 else list[1]", 5),
        (" x.run *\n +b", 6),
        ("cdiv(a, b) + gcd(12, 8) + min(a, b) + max(a, b) + abs(-b)", 19),
        ("pow2_up(a) + pow2_down(a) + pow2_up(0) + pow2_down(0)", 14),
        ("where(b, a, a // 0)", 7),
        ("b or a // 0", True),
    ],
)
def test_values(text, value):
    assert evaluate(text, NAMES) == value


@pytest.mark.parametrize("text", ["a // 0", "9 ** 9 ** 9", "list * 9", "list[2]", "a[0]", "c", "a.__class__"])
def test_what_has_no_value_is_an_error(text):
    with pytest.raises(InputError, match="has no value|unknown name"):
        evaluate(text, NAMES)


@pytest.mark.parametrize(
    "text, column, cause",
    [
        ("a + 'b'", 5, "unexpected"),
        ("a; b", 2, "unexpected"),
        ("{{ a }}", 1, "unexpected"),
        ("a + é", 5, "unexpected"),
        ("a + * b", 5, "invalid syntax"),
        ("  a + alpa", 7, 'did you mean "alpha"'),
        ("1 + gdc(a, a)", 5, 'did you mean "gcd"'),
        ("1 + min(a)", 5, "takes 2"),
        ("__import__(a)", 1, "unknown function"),
        ("a.bit_length()", 1, "only numbers"),
        ("1 + [a for a in a]", 5, "only numbers"),
        ("min(a, b=1)", 1, "only numbers"),
        ("a in b", 1, "only numbers"),
        ("a + 1e999", 5, "only numbers"),
    ],
)
def test_errors_point_at_the_column(text, column, cause):
    with pytest.raises(InputError, match=f"column {column} of .*{cause}"):
        check(text, ["a", "alpha"], rules.ARITIES)


@pytest.mark.parametrize(
    "text", ["", "1+" * 1500 + "1", "-" * 1999 + "1", "(" * 900 + "1" + ")" * 900, "a+" * 99 + "a"]
)
def test_limits(text):
    with pytest.raises(InputError):
        parse(text)


def test_names_in():
    assert names_in("min(a, x.run) + list[b]") == set(NAMES)


def test_a_failed_rule_explains_itself():
    assert Rule("a > b").failure(NAMES) is None
    assert (
        Rule("a % b == 0 or min(a, x.run) < 1").failure(NAMES)
        == "needs a (7) % b (2) == 0 or min(a (7), x.run (3)) < 1"
    )
    assert Rule("a < b", "{a} is over {b * 2}").failure(NAMES) == "7 is over 4"


def test_cpp_holds_none_of_the_users_text():
    functor = Functor("f", ("asm",), ("asm / 2 if asm > 0x10 else inf",))
    cpp = inline(functor.program, {"asm": "in0"})
    assert cpp == "Real((Real((in0 > Real(16.0))) ? Real((in0 / Real(2.0))) : infinity<Real>()))"


def test_formulas_compute_in_reals():
    x = np.array([-1.0, 2.0, np.nan])
    for text, expected in {
        "(x > 0) + (x > 1) - (not x < 0)": [0, 1, -1],
        "1 / 2 + 2 ** -1 * x": [0, 1.5, np.nan],
        "clamp(x, 0, 1) * pi": [0, np.pi, np.nan],
    }.items():
        (result,) = Evaluator().results(Functor("f", ("x",), (text,)).program, {"x": x})
        np.testing.assert_array_equal(result, expected)
