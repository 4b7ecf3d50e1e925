import numpy as np
import pytest

import ckgen
from ckgen.errors import InputError

X = np.arange(16, dtype="f").reshape(2, 8)


def test_a_repeated_call_sees_each_new_number():
    for value in (1.0, 2.0, 3, np.float32(4), 1.0):
        assert ckgen.elementwise("scale", X, scale=value)[0, 1] == value
        assert ckgen.quantize(X, "i8", scale=value)[1, 4] == 12 / value
        y = ckgen.layernorm(X, epilogue=("scale", {"scale": value}), eps=0.0)
        np.testing.assert_allclose(y.std(1), value, rtol=1e-6)
        np.testing.assert_allclose(ckgen.rmsnorm(X[:1, 1:2], X[0, :1], gamma_offset=value), value, rtol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ckgen.softmax(X, dim=1),
        lambda: ckgen.elementwise("relu", X, dim=1),
        lambda: ckgen.reduce("sum", X, dim=1),
        lambda: ckgen.quantize(X, dim=1),
        lambda: ckgen.formula("doubled", {"x": "all"}, {"y": "x"}, "y = 2 * x")(X, dim=1),
    ],
)
def test_an_unknown_keyword_is_both_kinds_of_error(call, forget_definitions):
    with pytest.raises(InputError, match='"dim"') as caught:
        call()
    assert isinstance(caught.value, TypeError)


def test_a_kept_input_broadcasts_at_its_own_rank(forget_definitions):
    scaled = ckgen.formula("scaled", {"x": "all", "s": "kept"}, {"y": "x"}, "y = x * s")
    x, s = X.reshape(2, 2, 4), np.array([[2], [3]], "f")
    np.testing.assert_array_equal(scaled(x, s), x * s[..., None])
    np.testing.assert_array_equal(ckgen.backward("scaled", np.ones_like(x), x, s)[1], X.sum(1, keepdims=True))


def test_a_tables_part_may_follow_its_entry(forget_definitions):
    body = "y.even = x.even + t[i].even; y.odd = x.odd * t.odd[i]"
    mixed = ckgen.formula("mixed", {"x": "all", "t": "table", "i": "kept"}, {"y": "x"}, body)
    y = mixed(X, X, np.array([1, 0]))
    np.testing.assert_array_equal(y[:, :2], [[8, 9], [8, 9]])
