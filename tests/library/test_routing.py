"""Routing in groups, against the routers of transformers."""

import pytest
import torch
from torch.testing import assert_close
from transformers import DeepseekV3Config
from transformers.models.deepseek_v3.modeling_deepseek_v3 import DeepseekV3MoE

import ckgen
from ckgen.errors import InputError
from tests.operators.harness import assert_tiles_pass

V3 = {"score": "sigmoid", "renormalize": True, "scale": 2.5}


def in_groups(x, k, groups, top_groups, bias=None, score="softmax", renormalize=False, scale=1.0):
    scores = x.softmax(-1) if score == "softmax" else x.sigmoid()
    keys = (scores if bias is None else scores + bias).unflatten(-1, (groups, -1))
    of_groups = keys.topk(1 if bias is None else 2).values.sum(-1)
    ranks = of_groups.argsort(dim=-1, descending=True, stable=True).argsort(-1)
    keys = keys.masked_fill(ranks[..., None] >= top_groups, -torch.inf).flatten(-2)
    ids = keys.argsort(dim=-1, descending=True, stable=True)[..., :k]
    weights = scores.gather(-1, ids)
    return scale * weights / (weights.sum(-1, keepdim=True) if renormalize else 1), ids.int()


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def test_deepseek_v3s_router():
    config = DeepseekV3Config(hidden_size=16, moe_intermediate_size=1)
    gate = DeepseekV3MoE(config).gate.requires_grad_(False)
    gate.weight.normal_(0, 0.25)
    gate.e_score_correction_bias.normal_(-0.5, 0.1)  # Most keys are then below 0.
    logits, weights, ids = gate(torch.randn(50, 16))
    ours = ckgen.topk_softmax(logits, 8, bias=gate.e_score_correction_bias, groups=8, top_groups=4, **V3)
    assert_close(*(torch.zeros_like(logits).scatter(1, i.long(), w) for w, i in (ours, (weights, ids))))


@pytest.mark.parametrize(
    ("experts", "k", "groups", "top_groups", "is_biased"),
    [(160, 6, 8, 3, False), (15, 6, 3, 2, True), (64, 2, 32, 1, True), (3000, 70, 5, 2, False)],
)
def test_results_and_gradients(experts, k, groups, top_groups, is_biased):
    x = torch.randn(7, experts).bfloat16().double().requires_grad_()  # It has ties.
    options = {"bias": torch.randn(experts).double() - 1, **V3} if is_biased else {"scale": 16.0}
    ours = ckgen.topk_softmax(x, k, groups=groups, top_groups=top_groups, **options)
    right = in_groups(x, k, groups, top_groups, **options)
    assert_close(ours, right)
    assert_close(*(torch.autograd.grad(each[0], x, right[0]) for each in (ours, right)))


def test_an_expert_of_a_dropped_group_is_never_chosen():
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[nan] * 6, [-inf] * 6, [1, 1, nan, 2, 1, 1], [nan, nan, -inf, inf, inf, inf]])
    for route in ckgen.topk_softmax, lambda *given, **named: ckgen.reference("topk_softmax", *given, **named):
        assert route(x, 2, groups=3)[1].tolist() == [[0, 1], [0, 1], [3, 2], [3, 2]]


def test_every_tile_routes_in_groups():
    x, bias = ckgen.TensorSpec((4, 48), "f32"), ckgen.TensorSpec((48,), "f32")
    problem = ckgen.problem("topk_softmax", x, 4, bias=bias, groups=6, top_groups=2, **V3)
    assert_tiles_pass(problem, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": 5}, "12 experts do not make 5 equal groups"),
        ({"groups": 12, "top_groups": 4, "bias": torch.zeros(12)}, "of two or more"),
        ({"groups": 6}, "the top groups have only 2 experts"),
        ({"groups": 2, "top_groups": 3}, "top_groups from 1 to groups"),
        ({"groups": 33}, "groups must be from 1 to 32"),
        ({"groups": 2.0}, "groups must be an integer"),
        ({"scale": "2"}, "scale must be a number"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(InputError, match=message):
        ckgen.topk_softmax(torch.zeros(2, 12), 3, **options)
