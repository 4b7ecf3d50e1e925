"""Programs that follow the manual of the second release. Run under that release, they wrote its fixtures.

With FOLDER for tests/data/format-2:

    CKGEN_RECORD=FOLDER/recording.yaml python -m tests.released.programs FOLDER
    ckgen build --for FOLDER/recording.yaml --target cpu-wave64 --out FOLDER/recorded
    rm -r FOLDER/recorded/*/sources FOLDER/recorded/.ckgen-lock FOLDER/.recording.yaml.lock
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import ckgen
import ckgen.torch


def define():
    """Defines the user's functors and formulas."""
    ckgen.functor("lift", "x", "max(x, least) * x", {"least": -0.5})
    ckgen.functor("cube", "x", "x * x * x", derivative="3 * x * x")
    ckgen.functor("blend", ["a", "b"], "a * sigmoid(slope * b)", {"slope": 1.0})
    return ckgen.formula(
        "gated_norm",
        inputs={"x": "all", "z": "all", "w": "weights"},
        params={"eps": 1e-6},
        outputs={"y": "x", "r": "f32"},
        body="r = sqrt(mean(x * x) + eps); y = standardize(x, eps) / r * w * lift(z)",
    )


def calls():
    """The results of calls and their gradients, by label. Every operator is found by its name."""
    x, z, dy = np.random.default_rng(0).standard_normal((3, 12, 32), np.float32)
    w = x[0] + 1
    results = {
        "formula": ckgen.call("gated_norm", x, z, w),
        "formula's gradient": ckgen.backward("gated_norm", (dy, None), x, z, w, eps=1e-3),
        "functor": ckgen.elementwise("blend", x, w, slope=1.5),
        "functor's gradient": ckgen.backward("blend", dy, x, w, slope=1.5),
        "functor with a derivative": ckgen.elementwise("cube", x),
        "its gradient": ckgen.backward("cube", dy, x),
        "built-in functor's gradient": ckgen.backward("multiply", dy, x, z),
        "epilogue": ckgen.rmsnorm(x, w, epilogue=("lift", {"least": 0.0})),
        "rmsnorm's gradient": ckgen.backward("rmsnorm", dy, x, w),
        "layernorm's gradient": ckgen.backward("layernorm", (dy, z), x, w, w, residual=z),
        "softmax's gradient": ckgen.backward("softmax", dy, x),
        "quantised": ckgen.rmsnorm(x, w, residual=z, quantize=("i8", {"group": 16})),
        "gate's gradient": ckgen.backward("gated", dy[:, :16].copy(), x, activation="gelu"),
    }
    leaves = [torch.tensor(array, requires_grad=True) for array in (x, w)]
    losses = {
        "autograd": lambda x, w: ckgen.rmsnorm(ckgen.softmax(x), w),
        "autograd of a reduction": lambda x, w: ckgen.reduce("norm2", x * w, -1),
        "autograd of an epilogue": lambda x, w: ckgen.layernorm(x, w, epilogue="relu"),
        "autograd of a fused function": ckgen.torch.fuse(lambda x, w: x / x.abs().sum(-1, keepdim=True) * w),
    }
    for label, loss in losses.items():
        results[label] = [each.numpy() for each in torch.autograd.grad(loss(*leaves).square().sum(), leaves)]
    return results


def arrays_of(results):
    listed = {label: each if isinstance(each, tuple | list) else [each] for label, each in results.items()}
    return {f"{k} {i}": a for k, each in listed.items() for i, a in enumerate(each) if a is not None}


class Exported(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(0.5, 1.5, 32))

    def forward(self, x):
        y, total = ckgen.rmsnorm(x, self.weight, residual=x, epilogue=("swish", {"beta": 1.5}))
        y, _ = ckgen.call("gated_norm", y, total, self.weight, eps=1e-3)
        y = ckgen.softmax(ckgen.elementwise("bilinear", y, x, alpha=2.0), scale=0.5, causal=True)
        codes, scales = ckgen.gated(y, activation="gelu", quantize=("i8", {"group": 8}))
        return ckgen.reduce("logsumexp", y, -1), ckgen.reduce("sum", y * x, (0,)), codes, scales


class WrittenOutNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.linspace(0.5, 1.5, 8))

    def forward(self, x):
        return x * (x.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * self.weight


def patchable_model():
    """It has a module for each way to be patched: known, translated, and one that calls a known function."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), WrittenOutNorm(), nn.InstanceNorm1d(4))


def example_input(rows=6):
    return torch.linspace(-2, 2, rows * 32).reshape(rows, 32).sin()


def write_fixtures(folder):
    define()
    np.savez(folder / "results.npz", **arrays_of(calls()))
    rows = {"x": {0: torch.export.Dim("rows", max=32)}}
    program = torch.export.export(Exported(), (example_input(),), dynamic_shapes=rows)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    torch.export.save(program, folder / "exported.pt2")
    model = patchable_model()
    ckgen.torch.patch(model)
    torch.save(model, folder / "patched-model.pt")


if __name__ == "__main__":
    from tests.released import programs  # A pickle names its classes' module, which must not be __main__.

    programs.write_fixtures(Path(sys.argv[1]))
