"""The cases of models.py. Weights are random, and tensors are made on the default device."""

import copy
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from transformers.models.qwen3 import modeling_qwen3

import ckgen
from benchmarks.diffusion import Decoder, UNet, UNetBlock
from examples.decoder_layer import Layer

Step = Callable[[], tuple[Tensor, ...]]


class Case(NamedTuple):
    title: str
    forms: tuple[Any, Any]  # a module or a function: PyTorch's, and ckgen's
    step: Callable[[Any], tuple[Tensor, ...]]  # runs either form
    can_be_captured: bool = True
    is_compiled: bool = False  # If so, its forms are the same model, and only the back end tells them apart.


def patched(model: nn.Module) -> tuple[nn.Module, nn.Module]:
    other = copy.deepcopy(model)
    ckgen.torch.patch(other)
    return model, other


class DiTBlock(nn.Module):
    """A transformer's block whose norms are shifted, scaled and gated by a condition."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, 1e-6, elementwise_affine=False)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU("tanh"), nn.Linear(4 * width, width))
        self.modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate, mlp_shift, mlp_scale, mlp_gate = self.modulation(condition[:, None]).chunk(6, -1)
        h = self.norm(x) * (1 + scale) + shift
        x = x + gate * self.attention(h, h, h, need_weights=False)[0]
        return x + mlp_gate * self.mlp(self.norm(x) * (1 + mlp_scale) + mlp_shift)


@torch.no_grad()
def forward(inputs: tuple[Tensor, ...], function: Any) -> tuple[Tensor, ...]:
    result = function(*inputs)
    return (result if isinstance(result, Tensor) else result[0],)


def both_ways(inputs: tuple[Tensor, ...], function: Any) -> tuple[Tensor, ...]:
    x = inputs[0].detach().requires_grad_()
    y = function(x, *inputs[1:])
    weights = function.parameters() if isinstance(function, nn.Module) else ()
    return y.detach(), *torch.autograd.grad(y, [x, *weights], y.detach())


@torch.no_grad()
def decode(token: Tensor, context: list[Tensor], model: Any) -> tuple[Tensor, ...]:
    cache = transformers.DynamicCache()
    for layer, keys in enumerate(context):
        cache.update(keys, keys, layer)
    return (model(token, past_key_values=cache).logits,)


def train(tokens: Tensor, model: Any) -> tuple[Tensor, ...]:
    """The optimizer is left out, since it is the same on both sides."""
    with torch.autocast(tokens.device.type, torch.bfloat16):
        loss = model(tokens, labels=tokens, use_cache=False).loss
    return loss.detach(), torch.autograd.grad(loss, [*model.parameters()])[0]


def train_on_images(inputs: tuple[Tensor, ...], model: Any) -> tuple[Tensor, ...]:
    """Gives the result and the last weight's gradient. Rounding alone can upset earlier gradients."""
    with torch.autocast(inputs[0].device.type, torch.bfloat16):
        y = model(*inputs)
    return y.detach(), torch.autograd.grad(y.float().square().mean(), [*model.parameters()])[-1]


def compiled_case(title: str, model: nn.Module, step: Callable[[Any], tuple[Tensor, ...]]) -> Case:
    return Case(title, (model, copy.deepcopy(model)), step, can_be_captured=False, is_compiled=True)


def _images(*shape: int) -> Tensor:
    return torch.randn(shape).contiguous(memory_format=torch.channels_last)


# Each has its name in timm, and what makes it shallower.
VISION = {
    "ResNet-50": ("resnet50", {}),
    "MobileNetV2": ("mobilenetv2_100", {}),
    "RegNetY-800MF": ("regnety_008", {}),
    "ConvNeXt-T": ("convnext_tiny", {"depths": (1, 1, 3, 1)}),
    "Swin-T": ("swin_tiny_patch4_window7_224", {"depths": (2, 2, 2, 1)}),
    "ViT-B": ("vit_base_patch16_224", {"depth": 3}),
}


def vision_model(title: str, count: int, tiny: bool) -> Iterator[Case]:
    import timm

    name, sizes = ("test_resnet", {}) if tiny else VISION[title]
    model = timm.create_model(name, **sizes).to(memory_format=torch.channels_last)
    x = _images(8, 3, 64, 64) if tiny else _images(count, 3, 224, 224)
    yield compiled_case(f"{title}, a training step on {len(x)} images", model, partial(train_on_images, (x,)))


def decoder(tiny: bool) -> Iterator[Case]:
    model = Decoder([32] * 4 if tiny else [512, 512, 256, 128]).to(
        torch.bfloat16, memory_format=torch.channels_last
    )
    x = (_images(1, 4, 2, 2) if tiny else _images(4, 4, 64, 64)).bfloat16()
    yield compiled_case(f"A VAE's decoder, {_shape(x)}", model, partial(forward, (x,)))


def unet(count: int, tiny: bool) -> Iterator[Case]:
    model = UNet([32, 64] if tiny else [128, 256, 512]).to(memory_format=torch.channels_last)
    x = _images(2, 4, 4, 4) if tiny else _images(count, 4, 64, 64)
    step = partial(train_on_images, (x, torch.randn(len(x), model.condition)))
    yield compiled_case(f"A diffusion UNet, a training step on {_shape(x)}", model, step)


def qwen3(tiny: bool) -> Iterator[Case]:
    width, heads = (32, 2) if tiny else (2048, 16)
    sizes = {"hidden_size": width, "intermediate_size": 3 * width, "vocab_size": 4 * width}
    config = transformers.Qwen3Config(
        num_hidden_layers=1 if tiny else 3, num_attention_heads=heads, num_key_value_heads=heads // 2, **sizes
    )
    tokens = torch.randint(config.vocab_size, (1, 8) if tiny else (8, 2048))
    model = transformers.Qwen3ForCausalLM(config).bfloat16()
    yield compiled_case(f"Qwen3, a training step on {_shape(tokens)}", model, partial(train, tokens))


# Llama 3.2 1B and Gemma 2 2B, each with its name in transformers.
LANGUAGE = {
    "Llama": (
        "llama",
        {"hidden_size": 2048, "intermediate_size": 8192, "num_key_value_heads": 8, "vocab_size": 128256},
    ),
    "Gemma": ("gemma2", {}),
}
_TINY = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1, "vocab_size": 64}


def language_model(name: str, tiny: bool) -> Iterator[Case]:
    """It has four layers."""
    kind, sizes = LANGUAGE[name]
    sizes = _TINY | {"intermediate_size": 32, "num_key_value_heads": 2} if tiny else sizes
    config = transformers.AutoConfig.for_model(kind, **{"num_hidden_layers": 4} | sizes)
    forms = patched(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16))
    tokens = torch.randint(config.vocab_size, (1, 8) if tiny else (2, 2048))
    keys = torch.randn(1, config.num_key_value_heads, tokens.shape[1], config.head_dim).bfloat16()
    context = [keys] * config.num_hidden_layers
    yield Case(f"{name}, prefill of {_shape(tokens)}", forms, partial(forward, (tokens,)), False)
    yield Case(f"{name}, a decode step", forms, partial(decode, tokens[:1, :1], context), False)
    yield Case(f"{name}, a training step on {_shape(tokens)}", forms, partial(train, tokens), False)


def gpt2(is_compiled: bool, tiny: bool) -> Iterator[Case]:
    quiet = dict.fromkeys(("attn_pdrop", "resid_pdrop", "embd_pdrop"), 0.0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**quiet | (_TINY if tiny else {})))
    forms = (model, copy.deepcopy(model)) if is_compiled else patched(model)
    for shape in [(1, 8)] if tiny else [(8, 1024), (1, 128)]:
        tokens = torch.randint(64, shape)
        yield Case(
            f"GPT-2, a training step on {_shape(tokens)}", forms, partial(train, tokens), False, is_compiled
        )


def image_models(tiny: bool) -> Iterator[Case]:
    dtype = torch.float32 if tiny else torch.float16
    x = torch.randn((2, 4, 32) if tiny else (32, 1024, 1152), dtype=dtype)
    block = DiTBlock(x.shape[2], 16).to(dtype)
    yield Case(f"DiT block, {_shape(x)}", patched(block), partial(forward, (x, x[:, 0])))
    for shape in [(2, 64, 4, 4)] if tiny else [(2, 320, 128, 128), (8, 320, 64, 64), (16, 320, 64, 64)]:
        x = torch.randn(shape).to(dtype, memory_format=torch.channels_last)
        forms = patched(
            UNetBlock(x.shape[1], x.shape[1], 4 * x.shape[1]).to(dtype, memory_format=torch.channels_last)
        )
        inputs = x, torch.randn(len(x), 4 * x.shape[1], dtype=dtype)
        yield Case(f"UNet block, {_shape(x)}", forms, partial(forward, inputs))
    yield Case(f"UNet block, both ways, {_shape(x)}", forms, partial(both_ways, inputs))
    sizes = {"hidden_sizes": [8] * 4, "depths": [1] * 4} if tiny else {}
    model = transformers.ConvNextModel(transformers.ConvNextConfig(**sizes, layer_scale_init_value=0.1))
    x = torch.randn((1, 3, 32, 32) if tiny else (64, 3, 224, 224), dtype=dtype)
    yield Case(f"ConvNeXt-T, {_shape(x)}", patched(model.to(dtype).eval()), partial(forward, (x,)))


def losses(tiny: bool) -> Iterator[Case]:
    logits = torch.randn((4, 64) if tiny else (4096, 128256), dtype=torch.bfloat16)
    step = partial(both_ways, (logits, torch.randint(logits.shape[1], logits.shape[:1])))
    title = f"cross_entropy, both ways, {_shape(logits)}"
    yield Case(title, (F.cross_entropy, ckgen.torch.cross_entropy), step)
    if logits.is_cuda and find_spec("liger_kernel"):
        from liger_kernel.transformers import LigerCrossEntropyLoss

        def liger(x: Tensor, target: Tensor) -> Tensor:
            return LigerCrossEntropyLoss()(x.clone(), target)  # It overwrites its input.

        def ours(x: Tensor, target: Tensor) -> Tensor:
            return ckgen.torch.cross_entropy(x.clone(), target)

        yield Case(f"{title}, against Liger, each after a copy", (liger, ours), step, False)


def _quantized(x: Tensor) -> tuple[Tensor, Tensor]:
    scale = x.float().abs().amax(-1) / 448
    return (x / scale[:, None]).to(torch.float8_e4m3fn), scale


def _scaled_product(x: tuple[Tensor, Tensor], weight: tuple[Tensor, Tensor]) -> Tensor:
    codes, scale = x
    weight_codes, weight_scale = weight
    scales = scale[:, None], weight_scale[None]
    return torch._scaled_mm(codes, weight_codes.T, *scales, out_dtype=torch.bfloat16, use_fast_accum=True)


def _layer_in_pytorch(layer: Layer, x: Tensor, residual: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    source, config = layer.source, layer.config
    attention = source.self_attn
    residual = x + residual
    heads = layer.product(_quantized(source.input_layernorm(residual)), layer.qkv)
    heads = heads.unflatten(-1, (-1, config.head_dim)).transpose(0, 1)[None]
    q, k, v = heads.split([config.num_attention_heads, *[config.num_key_value_heads] * 2], 1)
    q, k = modeling_qwen3.apply_rotary_pos_emb(attention.q_norm(q), attention.k_norm(k), cos, sin)
    mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    residual = residual + layer.product(_quantized(mixed[0].transpose(0, 1).flatten(1)), layer.mixer)
    normed = _quantized(source.post_attention_layernorm(residual))
    gate, up = layer.product(normed, layer.gate_and_up).chunk(2, -1)
    return layer.product(_quantized(F.silu(gate) * up), layer.down) + residual


def decoder_layers(tiny: bool) -> Iterator[Case]:
    """examples/decoder_layer.py, at the size of Qwen3 8B."""
    small = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.Qwen3Config(
        **small if tiny else {"intermediate_size": 12288, "num_key_value_heads": 8}
    )
    layer = Layer(modeling_qwen3.Qwen3DecoderLayer(config, 0).bfloat16(), config, "f8e4m3")
    if not tiny:  # A GPU has real products in fp8.
        layer.product = _scaled_product
        for name in ("qkv", "mixer", "gate_and_up", "down"):
            setattr(layer, name, _quantized(getattr(layer, name).detach()))

    def ours(x: Tensor, residual: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        half = config.head_dim // 2
        return torch.add(*layer(x, residual, cos[0, :, :half], sin[0, :, :half], None))

    for tokens in [4] if tiny else [4096, 16]:
        x, residual = torch.randn(2, tokens, config.hidden_size, dtype=torch.bfloat16)
        tables = modeling_qwen3.Qwen3RotaryEmbedding(config)(x, torch.arange(tokens)[None])
        forms = partial(_layer_in_pytorch, layer), ours
        yield Case(f"decoder layer in fp8, {tokens} tokens", forms, partial(forward, (x, residual, *tables)))


def _shape(tensor: Tensor) -> str:
    return " x ".join(map(str, tensor.shape))


GROUPS: dict[str, Callable[[bool], Iterator[Case]]] = {
    **{f"{title.lower()}:128": partial(vision_model, title, 128) for title in VISION},
    "decoder": decoder,
    "unet:32": partial(unet, 32),
    "resnet-50:8": partial(vision_model, "ResNet-50", 8),
    "qwen3": qwen3,
    "gpt-2": partial(gpt2, True),
    **{name.lower(): partial(language_model, name) for name in LANGUAGE},
    "patched-gpt-2": partial(gpt2, False),
    "images": image_models,
    "loss": losses,
    "layer": decoder_layers,
}
PUBLISHED = [*GROUPS]  # These run if none is named.
GROUPS |= {f"{title.lower()}:8": partial(vision_model, title, 8) for title in VISION}
GROUPS["unet:8"] = partial(unet, 8)
