"""A Qwen3 decoder layer with all but its matrix products and attention on ckgen, against transformers.

It needs the extra `examples`, and runs on the GPU if there is one.
"""

import torch
import torch.nn.functional as F
from transformers import Qwen3Config
from transformers.models.qwen3.modeling_qwen3 import Qwen3DecoderLayer, Qwen3RotaryEmbedding

import ckgen


def linear(x, weight):
    return x @ weight.T


def fp8_linear(x, weight):
    """Stands in for a matrix product in fp8, such as `torch._scaled_mm`."""
    q, scale = x
    return (q.to(weight.dtype) @ weight.T) * scale[:, None].to(weight.dtype)


class Layer:
    """Takes one sequence, and carries the residual from layer to layer as inference engines do."""

    def __init__(self, source, config, quantize=None):
        attention, mlp = source.self_attn, source.mlp
        self.source = source
        self.config = config
        self.quantize = quantize
        self.product = fp8_linear if quantize else linear
        self.qkv = torch.cat([attention.q_proj.weight, attention.k_proj.weight, attention.v_proj.weight])
        self.mixer = attention.o_proj.weight
        self.gate_and_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        self.down = mlp.down_proj.weight

    def add_and_norm(self, x, residual, norm):
        options = {"eps": self.config.rms_norm_eps, "quantize": self.quantize}
        y, residual, *scale = ckgen.rmsnorm(x, norm.weight, residual=residual, **options)
        return (y, *scale) if scale else y, residual

    def attend(self, x, cos, sin, positions):
        attention, config = self.source.self_attn, self.config
        heads = self.product(x, self.qkv).unflatten(-1, (-1, config.head_dim))
        q, k, v = heads.split([config.num_attention_heads, *[config.num_key_value_heads] * 2], 1)
        q = ckgen.rotary(q, cos, sin, positions, gamma=attention.q_norm.weight, eps=config.rms_norm_eps)
        k = ckgen.rotary(k, cos, sin, positions, gamma=attention.k_norm.weight, eps=config.rms_norm_eps)
        by_head = (part.transpose(0, 1)[None] for part in (q, k, v))
        mixed = F.scaled_dot_product_attention(*by_head, is_causal=True, enable_gqa=True)
        mixed = mixed[0].transpose(0, 1).flatten(1)
        return self.product(ckgen.quantize(mixed, self.quantize) if self.quantize else mixed, self.mixer)

    def __call__(self, x, residual, cos, sin, positions):
        x, residual = self.add_and_norm(x, residual, self.source.input_layernorm)
        x = self.attend(x, cos, sin, positions)
        x, residual = self.add_and_norm(x, residual, self.source.post_attention_layernorm)
        x = ckgen.gated(self.product(x, self.gate_and_up), quantize=self.quantize)
        return self.product(x, self.down), residual


@torch.no_grad()
def main():
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = Qwen3Config(**sizes, head_dim=64, attn_implementation="sdpa")
    source = Qwen3DecoderLayer(config, 0).to(device)
    for weight in (weight for weight in source.parameters() if weight.ndim == 1):
        weight.uniform_(0.5, 1.5)
    x, residual = torch.randn(2, 12, 256, device=device)
    positions = torch.arange(20, 32, device=device)
    cos, sin = Qwen3RotaryEmbedding(config).to(device)(x, torch.arange(64, device=device)[None])

    right = source((x + residual)[None], position_embeddings=(cos[:, positions], sin[:, positions]))[0]
    tables = cos[0, :, :32], sin[0, :, :32]  # transformers repeats each value
    torch.testing.assert_close(
        sum(Layer(source, config)(x, residual, *tables, positions)), right, rtol=1e-4, atol=1e-4
    )
    in_fp8 = sum(Layer(source, config, "f8e4m3")(x, residual, *tables, positions))
    assert (in_fp8 - right).norm() < 0.1 * (right - x - residual).norm()
    print("decoder_layer is right")


if __name__ == "__main__":
    main()
