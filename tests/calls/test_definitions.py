"""A call runs the definition that it was made with, whatever happens to its name."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import ckgen

X = np.ones((2, 8), "f")
pytestmark = pytest.mark.usefixtures("forget_definitions")


def times(factor):
    return ckgen.formula("same_name", {"x": "all"}, {"y": "x"}, f"y = {factor} * x")


def test_two_formulas_of_one_name_in_two_threads():
    def results(formula):
        return {float(formula(X)[0, 0]) for _ in range(2000)}

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert list(pool.map(results, [times(2), times(7)])) == [{2}, {7}]
    finally:
        sys.setswitchinterval(interval)


def test_a_compiled_functor_has_one_definition_for_its_value_and_its_gradient():
    def slopes():
        x = torch.ones(4, requires_grad=True)
        y = compiled(x)
        return y[0].item(), torch.autograd.grad(y.sum(), x)[0][0].item()

    ckgen.functor("changing", "x", "2 * x")
    compiled = torch.compile(lambda x: ckgen.elementwise("changing", x), backend="aot_eager")
    assert slopes() == (2, 2)
    ckgen.functor("changing", "x", "7 * x")
    assert slopes() in ((2, 2), (7, 7))


def test_a_compiled_call_does_not_bring_an_old_formula_back():
    times(2)
    compiled = torch.compile(lambda x: ckgen.call("same_name", x), backend="aot_eager")
    compiled(torch.ones(4))
    times(7)
    compiled(torch.ones(4))
    assert ckgen.call("same_name", X)[0, 0] == 7


def test_an_exported_functor_runs_in_a_new_process(tmp_path):
    class Model(torch.nn.Module):
        def forward(self, x):
            return ckgen.layernorm(ckgen.elementwise("tripled", x), epilogue="tripled")

    ckgen.functor("tripled", "x", "3 * x")
    torch.export.save(torch.export.export(Model(), (torch.ones(2),)), tmp_path / "m.pt2")
    result = "torch.export.load('m.pt2').module()(torch.arange(2.0))"
    program = f"import torch, ckgen.torch; print({result}.round().tolist())"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[-3.0, 3.0]\n", done.stderr
