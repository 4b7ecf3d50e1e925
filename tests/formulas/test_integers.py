"""The operators on bits, and parameters that are integers."""

import numpy as np
import pytest
import torch

import ckgen
from ckgen.catalog.workloads import read_workloads, record
from ckgen.errors import InputError
from ckgen.operators.formulas import from_text

EDGES = [0, 1, -1, 5, -77, 31, 63, 64, 2**40 + 3, 2**63 - 1, -(2**63)]


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def bits():
    body = "both = a & b; any = a | b; one = a ^ b; flipped = ~a; left = a << b; right = a >> b"
    outputs = dict.fromkeys(("both", "any", "one", "flipped", "left", "right"), "i64")
    return ckgen.formula("bits", {"a": "all", "b": "all"}, outputs, body)


def test_bits_are_pythons_in_64_bits():
    results = bits()(np.array(EDGES)[:, None], np.array(EDGES))
    for a, row in zip(EDGES, np.stack(results, -1).tolist(), strict=True):
        for b, found in zip(EDGES, row, strict=True):
            count = b if 0 <= b < 64 else 64
            assert found == [a & b, a | b, a ^ b, ~a, wrapped(a << count), a >> count]


def test_the_reference_of_bits_is_the_kernels():
    a, b = np.arange(-40, 40, dtype="i4")[:, None], np.arange(-2, 30, dtype="i1")
    np.testing.assert_array_equal(bits()(a, b), ckgen.reference("bits", a, b))


def test_packed_weights_are_unpacked_and_have_a_gradient():
    body = "y.even = ((q & 15) - 8) * scale; y.odd = ((q >> 4) - 8) * scale"
    unpack = ckgen.formula("unpack", {"q": "all", "scale": "kept"}, {"y": "scale"}, body)
    q = torch.arange(256, dtype=torch.uint8).view(4, 64)
    scale = torch.tensor([1.0, 2.0, 0.5, -1.0], requires_grad=True)
    codes = torch.stack([q & 15, q >> 4], -1).flatten(1) - 8.0
    y = unpack(q, scale)
    assert torch.equal(y, codes * scale[:, None])
    assert torch.equal(torch.autograd.grad(y.sum(), scale)[0], codes.sum(1))


def test_truths_are_combined_in_a_functor():
    ckgen.functor("band", "x", "where((x > 0) & (x < 2), x, 0)")
    assert ckgen.elementwise("band", np.array([-1, 1, 3], "f4")).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("body", "dtype", "cure"), [("y = x ^ 2", "f4", r"write \*\* for a power"), ("y = ~x", "?", "write not")]
)
def test_what_would_mislead_is_refused_with_its_cure(body, dtype, cure):
    function = ckgen.formula("habit", {"x": "all"}, {"y": "x"}, body)
    for call in function, lambda x: ckgen.reference("habit", x):
        with pytest.raises(InputError, match=cure):
            call(np.ones(4, dtype))


def offset():
    body = "place = (index + start) % 1000; y = x * gain * (place & 1)"
    params = {"start": {"i64": 3}, "gain": 2}
    return ckgen.formula("offset", {"x": "all"}, {"place": "i32", "y": "x"}, body, params)


def test_an_integer_parameter_is_exact_beside_narrow_reals():
    function, x = offset(), np.ones((2, 8), "f2")
    assert function(x)[0][0].tolist() == [*range(3, 11)]
    for start in 7, -9, 2**24 + 1, 2**53 - 9, np.int32(5), 4.0:
        place, y = function(x, start=start, gain=0.5)
        assert place[1].tolist() == [(index + int(start)) % 1000 for index in range(8)]
        np.testing.assert_array_equal(y, 0.5 * (place & 1))
        np.testing.assert_array_equal(place, ckgen.reference("offset", x, start=start)[0])
        np.testing.assert_array_equal(function.backward((None, x), x, start=start, gain=0.5)[0], y)
    for start in 2.5, 2**53 + 1, float("nan"), "3":
        with pytest.raises(InputError, match="start must be a whole number"):
            function(x, start=start)


@pytest.mark.parametrize("default", [{"i32": 3}, {"i64": 0.5}, {}])
def test_a_wrong_default_is_named(default):
    with pytest.raises(InputError, match=r"formula mine: .*\bn must be a"):
        ckgen.formula("mine", {"x": "all"}, {"y": "x"}, "y = x + n", {"n": default})


def test_an_integer_parameter_is_stored_as_one(tmp_path):
    definition = offset().definition
    assert from_text(definition.text) == definition
    record(ckgen.problem("offset", ckgen.TensorSpec((2, 8), "f16"), start=2**40), tmp_path / "seen.yaml")
    ckgen.formula("offset", {"x": "all"}, {"y": "x"}, "y = x")
    (workload,) = read_workloads(tmp_path / "seen.yaml")
    assert workload.problem.operator.formula == definition
    assert workload.problem.scalars["start"] == 2**40
