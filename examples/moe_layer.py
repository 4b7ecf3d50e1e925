"""A Qwen3-MoE decoder layer with all but its matrix products and attention on ckgen, against transformers.

It needs the extra `examples`, and runs on the GPU if there is one. To run it with no compiler:

    CKGEN_RECORD=met.yaml python examples/moe_layer.py
    ckgen build --for met.yaml --out build
    python examples/moe_layer.py build
"""

import sys

import torch
import torch.nn.functional as F
from transformers import Qwen3MoeConfig
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeDecoderLayer, Qwen3MoeRotaryEmbedding

import ckgen

BLOCK = 4  # the rows that a grouped matrix product takes at once

# A row is one head of one token. The heads are q's, then k's and then v's, and each goes where it belongs.
prepare_heads = ckgen.formula(
    "prepare_heads",
    {"x": "all", "gamma": "table", "cos": "table", "sin": "table", "position": "kept", "slot": "kept"},
    {"q": "x", "cache": "x"},
    """
        head = index_along(1)
        is_v = head >= q_heads + k_heads
        inv_std = rsqrt(mean(x.first * x.first + x.second * x.second) / 2 + eps)
        a = x.first * inv_std * gamma.first[head >= q_heads]
        b = x.second * inv_std * gamma.second[head >= q_heads]
        first = where(is_v, x.first, a * cos[position] - b * sin[position])
        second = where(is_v, x.second, b * cos[position] + a * sin[position])
        q.first[index_along(0), head] = first
        q.second[index_along(0), head] = second
        cache.first[slot, head - q_heads] = first
        cache.second[slot, head - q_heads] = second
    """,
    {"eps": 1e-6, "q_heads": {"i64": 1}, "k_heads": {"i64": 1}},
)
gather_tokens = ckgen.formula(
    "gather_tokens",
    {"x": "table", "entry": "kept"},
    {"y": "x"},
    "y = x[entry // k]",
    {"k": {"i64": 1}},
)


def attend(attention, config, x, tables, positions, cache, slots):
    """The cache is [slots, the heads of k and then those of v, D]."""
    weight = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
    heads = (x @ weight.T).unflatten(-1, (-1, config.head_dim))
    gamma = torch.stack([attention.q_norm.weight, attention.k_norm.weight])
    q = x.new_empty(len(x), config.num_attention_heads, config.head_dim)
    counts = {"q_heads": config.num_attention_heads, "k_heads": config.num_key_value_heads}
    places = positions[:, None], slots[:, None]
    prepare_heads(heads, gamma, *tables, *places, eps=config.rms_norm_eps, **counts, out=(q, cache))
    by_head = (part.transpose(0, 1)[None] for part in (q, *cache[slots].chunk(2, 1)))
    mixed = F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
    return mixed[0].transpose(0, 1).flatten(1) @ attention.o_proj.weight.T


def grouped_product(x, weights, block_experts):
    """Stands in for a grouped matrix product. The rows of padding hold anything, and are never read again."""
    return (x.unflatten(0, (-1, BLOCK)) @ weights[block_experts].mT).flatten(0, 1)


def mix(mlp, config, x):
    k = config.num_experts_per_tok
    weights, ids = ckgen.topk_softmax(x @ mlp.gate.weight.T, k, renormalize=config.norm_topk_prob)
    entries, block_experts, _, rows = ckgen.moe_sort(ids, config.num_experts, BLOCK)
    whole = len(entries) // BLOCK  # No block that is in use lies past these.
    tokens = gather_tokens(x, entries[: whole * BLOCK], k=k)
    hidden = ckgen.gated(grouped_product(tokens, mlp.experts.gate_up_proj, block_experts[:whole]))
    return ckgen.moe_combine(
        grouped_product(hidden, mlp.experts.down_proj, block_experts[:whole]), rows, weights
    )


def layer(source, config, x, residual, *places):
    eps = config.rms_norm_eps
    x, residual = ckgen.rmsnorm(x, source.input_layernorm.weight, residual=residual, eps=eps)
    x = attend(source.self_attn, config, x, *places)
    x, residual = ckgen.rmsnorm(x, source.post_attention_layernorm.weight, residual=residual, eps=eps)
    return mix(source.mlp, config, x), residual


@torch.no_grad()
def main(build=None):
    if build:
        ckgen.use(ckgen.Registry.load(build))
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = {"hidden_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32}
    routing = {
        "num_experts": 16,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 64,
        "norm_topk_prob": True,
    }
    config = Qwen3MoeConfig(**sizes, **routing, attn_implementation="sdpa", experts_implementation="eager")
    source = Qwen3MoeDecoderLayer(config, 0).to(device)
    for weight in source.parameters():
        weight.normal_(float(weight.ndim == 1), 0.1)
    x, residual = torch.randn(2, 12, 128, device=device)
    positions, slots = torch.arange(20, 32, device=device), torch.randperm(40, device=device)[:12]
    cos, sin = Qwen3MoeRotaryEmbedding(config).to(device)(x, torch.arange(64, device=device)[None])

    right = source((x + residual)[None], position_embeddings=(cos[:, positions], sin[:, positions]))[0]
    tables = cos[0, :, :16], sin[0, :, :16]  # transformers repeats each value
    ours = layer(source, config, x, residual, tables, positions, x.new_zeros(40, 4, 32), slots)
    torch.testing.assert_close(sum(ours), right, rtol=1e-4, atol=1e-4)
    print("moe_layer is right")


if __name__ == "__main__":
    main(*sys.argv[1:])
