"""Seeded random formulas, each written twice: as text, and as calls of PyTorch."""

from random import Random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import ckgen
from ckgen.checks import Case
from ckgen.problems.references import expected
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.timing.training import training_problems
from tests.operators.harness import CPU, by_name, fault_of_any_way

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

STEPS = {  # each is finite wherever its arguments are
    "{} + {}": torch.add,
    "{} - {}": torch.sub,
    "{} * {}": torch.mul,
    "{} / (1 + abs({}))": lambda a, b: a / (1 + b.abs()),
    "max({}, {})": torch.maximum,
    "where({} > 0.25, {}, -1)": lambda a, b: torch.where(a > 0.25, b, -1.0),
    "clamp({}, -0.5, 1)": lambda a: a.clamp(-0.5, 1),
    "tanh({})": torch.tanh,
    "gelu({})": F.gelu,
    "rsqrt({} ** 2 + 0.1)": lambda a: (a * a + 0.1).rsqrt(),
}
OVER_THE_ROW = {
    "mean({})": lambda a, dims: a.mean(dims, True),
    "sum({}) / count * 3": lambda a, dims: a.mean(dims, True) * 3,
    "max({})": lambda a, dims: first_largest(a, dims),
    "logsumexp({})": lambda a, dims: a.logsumexp(dims, True),
    "softmax({})": lambda a, dims: (a - a.logsumexp(dims, True)).exp(),
    "log_softmax({})": lambda a, dims: a - a.logsumexp(dims, True),
    "standardize({}, 0.01)": lambda a, dims: (
        (a - a.mean(dims, True)) * (a.var(dims, False, True) + 0.01).rsqrt()
    ),
    "sqrt(var({}) + 0.1)": lambda a, dims: (a.var(dims, False, True) + 0.1).sqrt(),
}
RESULTS = ("v2", "v5")


def first_largest(a, dims):
    """The first of several equal elements takes the whole gradient, where `amax` would share it."""
    for axis in reversed(dims):
        a = a.max(axis, True).values
    return a


class Draw:
    """Four inputs of three axes, each with its own broadcast and layout, and a body of six lines."""

    def __init__(self, seed, longest):
        self.random = random = Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.dims = random.choice([(2,), (2,), (1,), (0,), (0, 2), (0, 1), (1, 2)])
        self.shape = [random.choice(lengths) for lengths in ([2, 3, 8], [3, 16, 37], [2, 17, 64, 264, 1001])]
        if seed % 4 == 3:  # No block or cluster holds such a row.
            self.shape = [2, 2, 2]
            self.shape[self.dims[-1]] = longest // len(self.dims) + random.choice([0, 1])
        self.dtype = numpy_dtype(random.choice(["f16", "bf16", "f32", "f64"]))
        self.order = random.choice([(0, 1, 2), (0, 1, 2), (0, 2, 1), (2, 0, 1)])
        kinds = {"k": "kept", "w": random.choice(["weights", "all"]), "z": "all", "x": "all"}
        spanned = {name: {axis for axis in range(3) if random.random() < 0.6} for name in kinds}
        spanned |= {"k": spanned["k"] - {*self.dims}, "x": {0, 1, 2}}
        self.arrays = {name: self._array(axes) for name, axes in spanned.items()}
        self.values = {name: torch.from_numpy(array.astype("f8")) for name, array in self.arrays.items()}
        self.leaves = [tensor.requires_grad_() for tensor in self.values.values()]
        body = "\n".join(self._line(f"v{line}") for line in range(6))
        self.function = ckgen.formula("drawn", kinds, dict.fromkeys(RESULTS, "x"), body)
        self.problem = ckgen.problem("drawn", **self.arrays, dims=self.dims)
        self.label = f"seed {seed}, {self.problem}:\n{body}\n"

    def _array(self, axes):
        order = self.order if self.random.random() < 0.85 else (0, 1, 2)
        shape = [self.shape[axis] if axis in axes else 1 for axis in order]
        return self.numbers.standard_normal(shape).astype(self.dtype).transpose(np.argsort(order))

    def _line(self, target):
        random, values = self.random, self.values
        steps = OVER_THE_ROW if random.random() < 0.35 else STEPS
        text = random.choice(list(steps))
        names = [list(values)[-1], *random.choices(list(values), k=text.count("{}") - 1)]
        random.shuffle(names)
        if steps is STEPS:
            values[target] = steps[text](*(values[name] for name in names))
        else:
            values[target] = steps[text](values[names[0]].expand(self.shape), self.dims)
        return f"{target} = {text.format(*names)}"

    def at_full_rank(self, result):
        return result if result.ndim == 3 else np.expand_dims(result, self.dims)


@pytest.mark.parametrize("part", range(4))
def test_against_pytorch(part, full):
    for seed in range(part, 400 if full else 4, 4):
        draw = Draw(seed, longest=700_000)
        case = Case(draw.problem, draw.arrays)
        for name, ours in expected(draw.problem, draw.arrays).items():
            assert np.allclose(draw.at_full_rank(ours), draw.values[name].detach(), 1e-9, 1e-9), draw.label
        fault = case.first_wrong(by_name(draw.problem, draw.function(**draw.arrays, dims=draw.dims)))
        assert fault is None, draw.label + fault

        # In f64, where no rounding moves a value across a corner.
        wide = [array.astype("f8") for array in draw.arrays.values()]
        seeds = [draw.numbers.standard_normal(draw.problem.tensors[name].shape) for name in RESULTS]
        shaped = (torch.from_numpy(draw.at_full_rank(each)) for each in seeds)
        loss = sum((draw.values[name] * each).sum() for name, each in zip(RESULTS, shaped, strict=True))
        theirs = torch.autograd.grad(loss, draw.leaves, materialize_grads=True)
        for ours, right in zip(draw.function.backward(seeds, *wide, dims=draw.dims), theirs, strict=True):
            assert ours.shape == right.shape, draw.label
            assert np.allclose(ours, right, rtol=1e-8, atol=1e-8), draw.label


def check_every_way(registry, seed, is_simulated=False):
    draw = Draw(seed, longest=140_000)
    for problem in training_problems(draw.problem):
        fault = fault_of_any_way(registry, problem, draw.random, is_simulated)
        assert fault is None, draw.label + fault


@pytest.mark.parametrize(("target", "first"), [(CPU, 1000), ("gfx942", 1002), ("gfx1100", 1004)])
def test_every_way_to_split_a_plan(target, first, full):
    registry = ckgen.Registry.from_yaml(target=target)
    for seed in range(first, first + (40 if full else 2)):
        check_every_way(registry, seed, is_simulated=target != CPU)


@needs_a_gpu
@pytest.mark.parametrize("seed", range(1000, 1040))
def test_every_way_on_a_gpu(seed):
    check_every_way(ckgen.Registry.from_yaml(), seed)
