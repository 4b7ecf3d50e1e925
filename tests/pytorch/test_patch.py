"""ckgen.torch.patch, and patched models under torch.compile."""

import copy
import pickle
import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm
from transformers.models.t5.modeling_t5 import T5LayerNorm

import ckgen
from ckgen.torch import patch, unpatch
from tests.pytorch.cases import HAS_TORCHSCRIPT, assert_same_step, every_module


def patched(original):
    model = copy.deepcopy(original)
    assert patch(model, strict=True).swapped
    return model


class Renamed(nn.LayerNorm):
    pass


class Doubled(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class OffsetNorm(LlamaRMSNorm):
    def forward(self, x):
        return (1 + self.weight) * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.variance_epsilon)


class SortedNorm(nn.Module):
    def forward(self, x):
        return x.sort().values


class CountingNorm(LlamaRMSNorm):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


class LoggingNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x)
        return x * len(self.seen)


class PickyNorm(nn.Module):
    def forward(self, x):
        return x.view(1234)


def test_training_then_evaluation():
    original = every_module()
    model = patched(original)
    for training in (True, True, False):
        assert_same_step(model.train(training), original.train(training), torch.randn(3, 8, 5, 8))


@pytest.mark.parametrize(
    ("original", "shape"),
    [
        (nn.BatchNorm1d(8, affine=False), (6, 8)),
        (nn.BatchNorm3d(8, track_running_stats=False).eval(), (2, 8, 2, 3, 4)),
        (Renamed(8, bias=False), (3, 8)),
        (nn.InstanceNorm1d(8, affine=True, track_running_stats=True), (2, 8, 5)),
        (nn.InstanceNorm2d(8), (8, 3, 5)),
        (nn.SyncBatchNorm(8), (3, 8)),
        (Doubled(8), (3, 8)),
        (OffsetNorm(8), (3, 8)),
        (CountingNorm(8), (3, 8)),
        (nn.utils.parametrizations.weight_norm(nn.LayerNorm(8)), (3, 8)),
    ],
)
def test_module_options(original, shape):
    assert_same_step(patched(original), original, torch.randn(shape))


def test_a_model_keeps_its_parts():
    shared, seen = nn.LayerNorm(8), []
    model = nn.Sequential(shared, nn.BatchNorm1d(8).eval(), shared)
    shared.register_forward_hook(lambda *_: seen.append(ckgen.launch_count()))
    state = model.state_dict(keep_vars=True)
    assert patch(model).swapped == {"0": "LayerNorm", "1": "BatchNorm1d"}
    assert [(k, id(v)) for k, v in model.state_dict(keep_vars=True).items()] == [
        (k, id(v)) for k, v in state.items()
    ]
    assert model[0] is model[2] is shared and isinstance(shared, nn.LayerNorm) and not model[1].training
    model(torch.randn(3, 8))
    assert seen[1] == seen[0] + 2
    again = patch(model)
    assert not again.swapped and "already swapped" in again.left["0"]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_stay_patched(duplicate):
    original = nn.Sequential(*every_module(), T5LayerNorm(8))
    model = patched(original)
    other = duplicate(model)
    assert not patch(other).swapped and other[0].weight is not model[0].weight
    nn.init.zeros_(model[0].weight)
    assert_same_step(other, original, torch.randn(3, 8, 5, 8))


def test_a_misaligned_weight_is_moved():
    model = nn.LayerNorm(8)
    weight = model.weight = nn.Parameter(torch.frombuffer(bytearray(33), dtype=torch.float32, offset=1))
    nn.init.constant_(weight, 2.0)
    original = copy.deepcopy(model)
    with torch.inference_mode():
        patch(model)
    assert model.weight is weight
    assert_same_step(model, original, torch.randn(3, 8))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_report_says_why():
    wrapped, logging = nn.LayerNorm(8), LoggingNorm()
    wrapped.forward = torch.relu
    circular = LlamaRMSNorm(8)
    circular.owners = [circular]
    left = [
        (SortedNorm(), "cannot translate sort"),
        (logging, "changes what it reads"),
        (circular, "holds itself"),
        (PickyNorm(), "none of the inputs"),
        (nn.LazyInstanceNorm2d(), "lazy"),
        (wrapped, "replaced on the instance"),
    ]
    if HAS_TORCHSCRIPT:
        left.append((torch.jit.script(nn.LayerNorm(8)), "TorchScript"))
    model = nn.Sequential(*(module for module, _ in left), nn.Linear(8, 8), nn.LayerNorm(8))
    seed = torch.get_rng_state()
    report = patch(model)
    for text, (_, reason) in zip(report.left.values(), left, strict=True):
        assert reason in text and text in str(report)
    assert f"swapped 1 x LayerNorm ({len(model) - 1})" in str(report)
    assert not logging.seen and torch.equal(seed, torch.get_rng_state())
    with pytest.raises(ckgen.CkgenError, match="Module"):
        patch("model")


@pytest.mark.parametrize("kind", [T5LayerNorm, LlamaRMSNorm, GemmaRMSNorm])
def test_hugging_face_norms(kind):
    original, x = kind(8, eps=0.1), torch.randn(3, 5, 8)
    nn.init.normal_(original.weight)
    model = patched(original)
    assert_same_step(model, original, x)
    assert_close(torch.compile(model, fullgraph=True, backend="aot_eager")(x), original(x))
    assert_close(model.bfloat16()(x), original.bfloat16()(x))  # T5 gives bf16, and Llama f32


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_keeps_its_fast_path():
    original = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    model = copy.deepcopy(original)
    patch(model)
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        assert_close(*(m(x, src_key_padding_mask=padding) for m in (model, original)))
    unpatch(model)
    assert [vars(each).keys() for each in model.modules()] == [
        vars(each).keys() for each in original.modules()
    ]


@torch.no_grad()
def test_the_compiler_gets_everything_in_one_graph():
    torch.compiler.reset()
    original = nn.Sequential(*every_module(), LlamaRMSNorm(8), Doubled(8)).eval()
    run, x = torch.compile(patched(original), fullgraph=True, backend="eager"), torch.randn(3, 8, 5, 8)
    before = ckgen.launch_count()
    assert_close(run(x), original(x))
    assert ckgen.launch_count() == before


OFFSET = 0.0


class ChangingNorm(nn.Module):
    """It reads its state in every way that Python has."""

    power = 2

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(8))
        self.register_buffer("shift", torch.zeros(8))
        self.config = SimpleNamespace(eps=1e-3, gains=[1.5])
        self.activation = nn.Tanh()
        self.impl = self.by_mean
        self.more = {"first": self.by_mean}

    def by_mean(self, x):
        return x * (x.abs().pow(self.power).mean(-1, True) + self.config.eps).rsqrt() * self.weight

    def by_peak(self, x):
        return x / (x.abs().amax(-1, True) + self.config.eps) * self.weight

    def forward(self, x):
        if self.training:
            self.shift.add_(0.25)
        return (
            self.activation(self.impl(self.more["first"](x)) + self.shift)
            * self.gain()
            * sum(g + OFFSET for g in self.config.gains)
        )

    def gain(self):
        return 1.0


CHANGES = [
    lambda m, r: setattr(m.config, "eps", r),
    lambda m, r: m.config.gains.append(r),
    lambda m, r: setattr(type(m), "power", 2 + (r > 0.5)),
    lambda m, r: globals().update(OFFSET=r),
    lambda m, r: setattr(m, "impl", m.by_peak if m.impl == m.by_mean else m.by_mean),
    lambda m, r: setattr(m, "activation", nn.Softsign() if r > 0.5 else nn.Tanh()),
    lambda m, r: m.activation.register_forward_hook(lambda module, given, y: y * r),
    lambda m, r: m.load_state_dict({name: torch.full((8,), r) for name in m.state_dict()}, assign=True),
    lambda m, r: m.weight.data.mul_(1 + r),
    lambda m, r: m.more.update(first=m.by_peak),
    lambda m, r: m.train(not m.training),
    lambda m, r: setattr(type(m), "gain", lambda self: r),
]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sampled(6, start=5)
def test_a_module_that_changes_between_calls(seed):
    rng = random.Random(seed)
    model, original = ChangingNorm(), ChangingNorm()
    assert patch(model, strict=True).swapped
    for change in rng.sample(CHANGES, len(CHANGES)):
        number = rng.random()
        for module in model, original:
            change(module, number)
        assert_same_step(model, original, torch.randn(rng.randint(2, 5), 8))
