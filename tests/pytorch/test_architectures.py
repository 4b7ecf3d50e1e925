"""`patch` and the back end of torch.compile, on tiny random models of transformers and timm."""

import copy
import sys
from functools import cache
from unittest.mock import MagicMock

import pytest
import torch
import transformers
from torch import nn
from torch.testing import assert_close

import ckgen

TEXT = [
    *("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "qwen3_next", "gemma", "gemma2", "gemma3_text"),
    *("llama4_text", "cohere", "cohere2", "olmo", "olmo2", "nemotron", "phi", "phi3", "gpt2", "gpt_neox"),
    *("gptj", "falcon", "bloom", "opt", "stablelm", "starcoder2", "granite", "glm4", "helium", "mixtral"),
    *("gpt_oss", "bert", "roberta", "deberta", "modernbert", "mamba", "t5"),
]
IMAGES = ["convnext", "vit", "resnet", "poolformer"]
TIMM = [
    "test_vit",
    "test_convnext",
    "test_resnet",
    "test_efficientnet",
    "test_efficientnet_gn",
    "test_byobnet",
]
NAMES = [*TEXT, *IMAGES, *TIMM]
# Few layers and one width mean few kernels to compile.
SIZES = {
    **dict.fromkeys(
        ("hidden_size", "intermediate_size", "intermediate_size_mlp", "moe_intermediate_size"), 32
    ),
    **dict.fromkeys(("shared_expert_intermediate_size", "ffn_dim", "word_embed_proj_dim", "d_ff"), 32),
    **dict.fromkeys(("pooler_hidden_size", "vocab_size", "embedding_size", "image_size"), 32),
    **dict.fromkeys(("head_dim", "d_kv", "linear_key_head_dim", "linear_value_head_dim", "rotary_dim"), 16),
    **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_local_experts", "num_experts"), 2),
    **dict.fromkeys(("num_hidden_layers", "linear_num_key_heads", "linear_num_value_heads"), 2),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 0),
    "num_experts_per_tok": 1,
    "use_qk_norm": True,
    "hidden_sizes": [32] * 4,
    "depths": [1] * 4,
}
CHANGES = {
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]},
    "falcon": {"head_dim": None},
}


@cache
def timm():
    """Its models do not use torchvision, which it imports for its data sets."""
    parts = (
        "",
        ".transforms",
        ".transforms.functional",
        ".datasets",
        ".ops.misc",
        ".models.feature_extraction",
    )
    stand_ins = {f"torchvision{part}": MagicMock(FrozenBatchNorm2d=type("Frozen", (), {})) for part in parts}
    sys.modules.update(stand_ins)
    import timm

    for name in stand_ins:
        del sys.modules[name]
    return timm


def built(name):
    """A model, and a function that gives its result."""
    torch.manual_seed(0)
    if name in TIMM:
        options = {"img_size": 32} if name == "test_vit" else {}
        images = torch.randn(4, 3, 32, 32)
        return timm().create_model(name, **options), lambda model: model(images)
    kind = transformers.CONFIG_MAPPING[name]
    usual = kind()
    sizes = SIZES | CHANGES.get(name, {})
    config = kind(**{key: size for key, size in sizes.items() if hasattr(usual, key) and size is not None})
    model = (transformers.T5EncoderModel if name == "t5" else transformers.AutoModel.from_config)(config)
    given = torch.randn(4, 3, 32, 32) if name in IMAGES else torch.randint(1, 32, (2, 5))
    return model, lambda model: model(given).last_hidden_state


def norms_of(model):
    """timm also names for its norm a block that holds one."""
    named = {name: module for name, module in model.named_modules() if "Norm" in type(module).__name__}
    return {name: norm for name, norm in named.items() if not any(map(norms_of, norm.children()))}


@pytest.mark.parametrize("name", NAMES)
def test_every_norm_is_swapped_and_nothing_changes(name, full):
    original, run = built(name)
    norms = norms_of(original.eval())
    for norm in norms.values():
        for weight in norm.parameters():
            nn.init.uniform_(weight, 0.5, 1.5)
    model = copy.deepcopy(original)
    report = ckgen.torch.patch(model, strict=True)
    assert norms and norms.keys() <= report.swapped.keys(), report.left
    if not full and name not in ("gemma", "cohere", "qwen3_next", "convnext", "test_efficientnet_gn"):
        return  # `patch` has compared each translation with its module; the kernels take long to compile.

    def step(model):
        y = run(model)
        return y, *torch.autograd.grad(y.sin().sum(), [*model.parameters()], materialize_grads=True)

    before = ckgen.launch_count()
    for found, right in zip(step(model), step(original), strict=True):
        assert_close(found, right, rtol=1e-4, atol=1e-4 * max(1, right.abs().max().item()))
    assert ckgen.launch_count() >= before + 2 * len(norms)


def without_dropout(model):
    for module in model.modules():
        module.training = isinstance(module, nn.BatchNorm2d)
    return model


def assert_near(found, right):
    """Tensors that should be zero, as a bias's gradient before a norm is, hold only the others' rounding."""
    floor = 1e-5 * max(each.abs().max().item() for each in right)
    for own, expected in zip(found, right, strict=True):
        assert_close(own, expected, rtol=1e-3, atol=floor + 1e-3 * expected.abs().max().item())


SAMPLE = ("test_resnet", "llama")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in SAMPLE else pytest.mark.full_only) for name in NAMES]
)
def test_training_under_the_back_end(name):
    original, run = built(name)
    for norm in norms_of(without_dropout(original)).values():
        for weight in norm.parameters():
            nn.init.uniform_(weight, 0.5, 1.5)
    model = copy.deepcopy(original)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="ckgen", options={"ckgen_takes": "all"})

    def step(function, owner):
        y = run(function)
        return [y], torch.autograd.grad(y.sin().sum(), [*owner.parameters()], materialize_grads=True)

    for _ in range(3):
        before = ckgen.launch_count()
        (y, gradients), (right_y, right_gradients) = step(compiled, model), step(original, original)
        assert ckgen.launch_count() >= before + 2 * len(norms_of(original))
        assert_near(y, right_y)
        assert_near(gradients, right_gradients)
        assert_close(dict(model.named_buffers()), dict(original.named_buffers()), rtol=1e-4, atol=1e-5)
        for each in (model, original):
            for weight, gradient in zip(each.parameters(), right_gradients, strict=True):
                weight.detach().sub_(gradient.clamp(-1, 1), alpha=0.01)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_resnet_learns_as_fast_under_both_back_ends():
    """Each class is a pattern under noise. Rounding soon parts two runs, so mean losses are compared."""

    def losses(backend):
        torch.manual_seed(0)
        model = (
            timm().create_model("resnet10t", num_classes=100).to("cuda", memory_format=torch.channels_last)
        )
        run, optimizer = torch.compile(model, backend=backend), torch.optim.SGD(model.parameters(), 0.05, 0.9)
        patterns = nn.functional.interpolate(torch.randn(100, 3, 8, 8, device="cuda"), 128)
        found = []
        for _ in range(300):
            classes = torch.randint(100, (128,), device="cuda")
            x = patterns[classes] + 4 * torch.randn_like(patterns[classes])
            with torch.autocast("cuda", torch.bfloat16):
                loss = nn.functional.cross_entropy(
                    run(x.contiguous(memory_format=torch.channels_last)), classes
                )
            optimizer.zero_grad(), loss.backward(), optimizer.step()
            found.append(loss.detach())
        return torch.stack(found).view(-1, 25).mean(1)

    torch.compiler.reset()
    before = ckgen.launch_count()
    ours, theirs = losses("ckgen"), losses("inductor")
    print(ours, theirs, sep="\n")
    assert ckgen.launch_count() > before + 300 and ours[-1] < ours[0] / 4
    assert_close(ours, theirs, rtol=0.15, atol=0.05)
