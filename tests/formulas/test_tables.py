"""Gathers and scatters, against indexing in PyTorch."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ckgen
from ckgen.catalog.workload_rows import problem_of, row_of
from ckgen.checks import Case
from ckgen.errors import InputError
from tests.operators.harness import CPU, assert_tiles_pass

WILD = [-1, -(2**62), 2**31, 2**32 + 1, 2**63 - 1]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def embed():
    inputs = {"t": "table", "u": "table", "i": "kept", "j": "kept", "w": "weights"}
    return ckgen.formula("embed", inputs, {"y": "t"}, "y = standardize(t[i] + t[j] + u[j, i % 2], 1e-5) * w")


def cache():
    body = """
        scale = max(abs(x.first) + abs(x.second))
        y[slot, index_along(1)].first = x.second / scale
        y.second[slot, index_along(1)] = x.first * x.first
        scales[slot, index_along(1)] = scale
    """
    return ckgen.formula("cache", {"x": "all", "slot": "kept"}, {"y": "x", "scales": "f32"}, body)


def put():
    return ckgen.formula("put", {"x": "all", "i": "kept"}, {"y": "x"}, "y[i] = x * x")


def test_several_entries_with_no_full_size_input():
    t, u, w = (torch.randn(shape, requires_grad=True) for shape in ((7, 40), (7, 2, 40), (40,)))
    i, j = torch.randint(7, (2, 3, 5))
    ours, right = embed()(t, u, i, j, w), F.layer_norm(t[i] + t[j] + u[j, i % 2], (40,), w)
    assert_close(ours, right)
    assert_close(*(torch.autograd.grad(y, (t, u, w), right) for y in (ours, right)), atol=1e-4, rtol=1e-4)
    ours = embed()(t.detach(), u.detach(), i, j, w)
    assert_close(torch.autograd.grad(ours, w, right)[0], (right * right / w).sum((0, 1)))


def test_a_wild_index_spoils_only_its_own_row():
    t, u, w = np.eye(4, dtype="f4"), np.zeros((4, 2, 4), "f4"), np.ones(4, "f4")
    y = embed()(t, u, np.array([1, *WILD, 2]), np.zeros(7, "i4"), w)
    assert np.isnan(y).all(1).tolist() == [False, *[True] * 5, False]


def test_a_scatter_writes_its_entries_and_leaves_the_others():
    x, y = torch.randn(8, 6), torch.randn(5, 9)
    right = y.clone()
    right[[3, 0], :6] = x[[0, 7]] ** 2
    index = torch.tensor([3, *WILD, 5, 0])
    function = put()
    np.testing.assert_allclose(ckgen.reference("put", x, index, out=y[:, :6]), right[:, :6], rtol=1e-6)
    function(x[:0], index[:0], out=y[:, :6])
    function(x, index, out=y[:, :6])
    assert_close(y, right)


def test_parts_and_a_rows_value_are_scattered_with_their_gradients():
    x, slot = torch.randn(4, 3, 10, requires_grad=True), torch.tensor([2, -1, 0, 5])
    old = torch.randn(6, 3, 10, requires_grad=True), torch.randn(6, 3)
    ours = cache()(x, slot[:, None], out=[each.clone() for each in old])
    first, second = x[slot >= 0].chunk(2, -1)
    scale = (first.abs() + second.abs()).amax(-1)
    new = torch.cat([second / scale[..., None], first * first], -1), scale
    right = tuple(each.index_put((slot[slot >= 0],), values) for each, values in zip(old, new, strict=True))
    assert_close(ours, right)
    assert_close(*(torch.autograd.grad(each, (x, old[0]), right, True) for each in (ours, right)))
    derived = cache().backward(tuple(each.detach() for each in right), x.detach(), slot[:, None])[0]
    assert_close(derived, torch.autograd.grad(right, x, right)[0])


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_a_scatter_is_compiled(needs_gradient):
    function = put()

    def step(x, i, y):
        return function(x + 1, i, out=y).sum(0)

    x, y = torch.randn(2, 8, requires_grad=needs_gradient), torch.zeros(4, 8)
    total = torch.compile(step, backend="aot_eager", fullgraph=True)(x, torch.tensor([3, 1]), y)
    assert_close(y, torch.zeros(4, 8).index_put((torch.tensor([3, 1]),), (x + 1) ** 2))
    assert_close(total, y.sum(0))
    if needs_gradient:
        assert_close(torch.autograd.grad(total.sum(), x)[0], 2 * (x + 1))


def test_open_rows_leave_the_tables_as_they_are():
    inputs = {"t": "table", "i": "kept", "j": "kept"}
    ckgen.formula("move", inputs, {"y": "t"}, "y[j] = t[i]")
    t, order = np.arange(16 * 8, dtype="f4").reshape(16, 8), np.arange(16)
    problem = ckgen.problem("move", t, order, order, out=t.copy())
    assert problem_of(row_of(problem)).tensors == problem.tensors
    plan = ckgen.Registry.from_yaml(target=CPU).plan(problem, open_rows=True)
    for rows in 0, 1, 3, 16:
        y = plan(t, 15 - order[:rows], order[:rows], out=np.zeros_like(t))
        np.testing.assert_array_equal(y, t[::-1] * (order < rows)[:, None])


@pytest.mark.parametrize(
    ("define", "indices"),
    [pytest.param(embed, "ij", marks=pytest.mark.full_only), (put, "i"), (cache, ["slot"])],
    ids=["embed", "put", "cache"],
)
def test_every_kernel_runs_it(define, indices, full):
    operands = {name: {"dtype": "i32"} for name in indices}
    row = {"op": define().definition.name, "dtype": "f16", "operands": operands}
    problem = problem_of(row | {"shape": [8, 8] if define is embed else [2, 4, 8]})
    assert_tiles_pass(problem, 3, every=full)


def test_a_check_sees_a_wrong_entry_but_lets_any_row_win_a_shared_one():
    put()
    x, y = np.arange(3, dtype="f4")[:, None], np.zeros((3, 1), "f4")
    arrays = {"x": x, "i": np.array([0, 1, 1]), "y": y}
    case = Case(ckgen.problem("put", x, arrays["i"], out=y), arrays)
    faults = [
        case.first_wrong({"y": np.array(each, "f4")[:, None]}) for each in ([0, 1, 0], [0, 4, 0], [0, 4, 1])
    ]
    assert [fault is None for fault in faults] == [True, True, False]


def test_mistakes():
    x, i = np.ones((2, 4), "f4"), np.arange(2)
    for call, message in [
        (lambda: put()(x, i), "y is scattered into out=, which is missing"),
        (lambda: ckgen.reference("put", x, i), "y is scattered into out=, which is missing"),
        (lambda: put()(x, i, out=np.ones((5, 3), "f4")), r"must have shape \(5, 4\)"),
        (lambda: put()(x, i, out=np.ones((0, 4), "f4")), "needs an entry"),
        (lambda: put()(x, i, out=x), "overlap"),
        (lambda: embed()(x, x[:, None], i, i, x[0], dims=0), "dims must name the axes of an entry"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
