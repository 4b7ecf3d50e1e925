"""PyTorch's float64 results and limits are the NumPy reference's, so either may judge a timed instance."""

from functools import partial

import numpy as np
import pytest
import torch

from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.checks import Case
from ckgen.operators.builtin_functors import BUILT_IN
from ckgen.paths import WORKLOADS
from ckgen.timing.peers.runs import time_peer
from ckgen.timing.torch_fixture import TorchFixture


def shrunk(row):
    def small(shape):
        return [1 if length == 1 else 4 + 2 * axis for axis, length in enumerate(shape)]

    changes = {"shape": small(row["shape"])} | ({"groups": 3} if "groups" in row else {})
    return row | changes | ({"other": small(row["other"])} if isinstance(row.get("other"), list) else {})


ROWS = [each.row for each in read_workloads(WORKLOADS)]
SHIPPED = [shrunk(row) for row in ROWS if row["set"] in ("seed", "model", "hard", "family", "functor")]
DECODE = [row | {"shape": [3, *row["shape"][1:]]} for row in ROWS if row["set"] == "decode"]
INDEXED = [row for row in ROWS if row["set"] == "indexed decode" or row.get("top_groups")]
INDEXED = [row | {"shape": [16, *row["shape"][1:]]} for row in INDEXED]
INDEXED += [shrunk(row) for row in ROWS if "window" in row or row["op"] == "dropout_add_norm"]
INDEXED += [{"op": "column_to_image", "dtype": "f32", "shape": [9, 8], "image": [1, 2, 4, 4], "window": 2}]
LOSS = {"op": "cross_entropy", "dtype": "bf16", "shape": [9, 50], "gradient": True, "label_smoothing": 0.25}
OTHERS = [
    {"op": "layernorm", "dims": [0, 2], "save_stats": True, "epilogue": "gelu"},
    {"op": "rmsnorm", "gamma": False, "save_stats": True, "epilogue": ["swish", {"beta": 2.0}]},
    {"op": "groupnorm", "groups": 2, "channel_dim": -1, "save_stats": True},
    {"op": "batchnorm_train", "running_mean": True, "running_variance": True, "channel_dims": 2},
    {"op": "softmax", "dims": [0, 2], "alpha": 2, "beta": 2},
    {"op": "softmax", "strides": [0, 20, 2], "alignment": 2},
    {"op": "reduce", "name": "mean", "dims": 1, "keepdims": True, "alpha": -2, "beta": 0.5},
    {"op": "reduce", "name": "amax", "dims": [0, 2], "indices": True},
    *({"op": "reduce", "name": name, "dims": [0, 1]} for name in ("prod", "min", "max", "amax", "norm1")),
    {"op": "permute", "order": [2, 0, 1], "scale": 3},
    {"op": "layernorm_backward", "dims": 1},
    {"op": "layernorm_backward", "weight_gradients": False},
    {"op": "groupnorm_backward", "groups": 2, "channel_dim": -1, "epilogue": "relu"},
    {"op": "batchnorm_backward", "channel_dims": [0, 2]},
    *({"op": "elementwise", "functor": name} for name in BUILT_IN),
]
PROBLEMS = [problem_of({"dtype": "f16", "shape": [3, 5, 8]} | row) for row in SHIPPED + OTHERS]
PROBLEMS += [problem.second_reduction for problem in PROBLEMS if problem.second_reduction]


@pytest.mark.parametrize("problem", PROBLEMS, ids=str)
def test_agrees_with_numpy(problem):
    fixture = TorchFixture(problem, "cpu-wave64")
    bounds = Case(problem, fixture.arrays).bounds
    assert fixture.expected.keys() == bounds.keys()
    for name, (right, allowed) in fixture.expected.items():
        np.testing.assert_allclose(right.numpy(), bounds[name].right, rtol=1e-9, atol=1e-12)
        np.testing.assert_allclose(allowed.numpy(), bounds[name].allowed, rtol=1e-9)


def test_peers_run_and_compile_traces_one_graph(monkeypatch, full):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend))
    for row in [*SHIPPED, *DECODE, *INDEXED, LOSS]:
        fixture = TorchFixture(problem_of(row), "cpu-wave64")
        assert time_peer("eager", fixture).get("reason") is None, row
        if full or row["op"] == "groupnorm_backward":
            assert time_peer("compile", fixture).get("reason") is None, row
            assert len(graphs) == 1
            graphs.clear()
