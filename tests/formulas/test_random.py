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
from tests.operators.harness import by_name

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
    "mean({})": lambda a: a.mean(-1, True),
    "sum({}) / 16": lambda a: a.sum(-1, True) / 16,
    "max({})": lambda a: a.max(-1, True).values,
    "min({})": lambda a: a.min(-1, True).values,
    "logsumexp({})": lambda a: a.logsumexp(-1, True),
    "softmax({})": lambda a: a.softmax(-1),
    "log_softmax({})": lambda a: a.log_softmax(-1),
    "standardize({}, 0.01)": lambda a: F.layer_norm(a, a.shape[-1:], eps=0.01),
}


def drawn(random, values, length):
    """A body of six lines, whose values are added to `values`."""
    lines = []
    for line in range(6):
        steps = OVER_THE_ROW if random.random() < 0.35 else STEPS
        text = random.choice(list(steps))
        names = [list(values)[-1], *random.choices(list(values), k=text.count("{}") - 1)]
        random.shuffle(names)
        arguments = [
            values[name].expand(-1, length) if steps is OVER_THE_ROW else values[name] for name in names
        ]
        values[f"v{line}"] = steps[text](*arguments)
        lines.append(f"v{line} = {text.format(*names)}")
    return "\n".join(lines)


@pytest.mark.parametrize("part", range(4))
@pytest.mark.sampled(2)
def test_against_pytorch(part, full):
    for seed in range(part, 400 if full else 16, 4):
        random, numbers = Random(seed), np.random.default_rng(seed)
        rows, length = random.choice([3, 37]), random.choice([2, 17, 256, 1001, 4096])
        dtype = numpy_dtype(random.choice(["f16", "bf16", "f32", "f64"]))
        shapes = {"k": (rows, 1), "w": (1, length), "z": (rows, length), "x": (rows, length)}
        arrays = {name: numbers.standard_normal(shape).astype(dtype) for name, shape in shapes.items()}
        values = {name: torch.from_numpy(array.astype("f8")) for name, array in arrays.items()}
        leaves = [tensor.requires_grad_() for tensor in values.values()]
        body = drawn(random, values, length)
        kinds = {"k": "kept", "w": "weights", "z": "all", "x": "all"}
        function = ckgen.formula("drawn", kinds, {"v2": "x", "v5": "x"}, body)

        dims = random.choice([0, 1])
        turned = np.asarray if dims else np.transpose
        arrays = {name: turned(array).copy() for name, array in arrays.items()}
        case = Case(ckgen.problem("drawn", **arrays, dims=dims), arrays)
        for name, ours in expected(case.problem, arrays).items():
            theirs = turned(values[name].detach().numpy())
            shaped = ours if ours.ndim == 2 else np.expand_dims(ours, dims)
            assert shaped.shape[dims] == theirs.shape[dims], f"seed {seed}, {name}:\n{body}"
            assert np.allclose(shaped, theirs, rtol=1e-9, atol=1e-9), f"seed {seed}, {name}:\n{body}"
        fault = case.first_wrong(by_name(case.problem, function(**arrays, dims=dims)))
        assert fault is None, f"seed {seed}: {fault}\n{body}"

        # In f64, where no rounding moves a value across a corner.
        wide = [array.astype("f8") for array in arrays.values()]
        seeds = [numbers.standard_normal(case.problem.tensors[name].shape) for name in ("v2", "v5")]
        shaped = (turned(each if each.ndim == 2 else np.expand_dims(each, dims)) for each in seeds)
        loss = sum(
            (values[name] * torch.from_numpy(each)).sum()
            for name, each in zip(("v2", "v5"), shaped, strict=True)
        )
        theirs = torch.autograd.grad(loss, leaves, materialize_grads=True)
        for ours, right in zip(function.backward(seeds, *wide, dims=dims), theirs, strict=True):
            assert ours.shape == turned(right.numpy()).shape
            assert np.allclose(ours, turned(right.numpy()), rtol=1e-8, atol=1e-8), (
                f"seed {seed}, a gradient:\n{body}"
            )
