"""Whatever a tool could do with a model, it can do with the patched model."""

import copy
import io
import warnings

import accelerate
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.autograd import forward_ad
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
from torch.distributed.tensor.parallel import SequenceParallel, parallelize_module
from torch.func import functional_call, grad
from torch.testing import assert_close
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import ckgen
from ckgen.torch import patch, unpatch
from tests.pytorch.cases import HAS_TORCHSCRIPT

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class WrittenOutNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(8))

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * self.weight


class OffsetNorm(nn.LayerNorm):
    def forward(self, x):
        return nn.functional.layer_norm(x, self.normalized_shape, self.weight + 1, self.bias)


class Tagged(torch.Tensor):
    pass


def small_model():
    """Its norms run in each of the three ways."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), WrittenOutNorm(), OffsetNorm(8), nn.Linear(8, 2))


def penalty(model, x):
    (dx,) = torch.autograd.grad(model(x.requires_grad_()).sin().sum(), x, create_graph=True)
    return torch.autograd.grad(dx.square().sum(), [*model.parameters()])


def per_sample(model, x):
    gradient = grad(lambda weights, row: functional_call(model, weights, row).sin().sum())
    return torch.vmap(gradient, (None, 0))(dict(model.named_parameters()), x)


def ensemble(model, x):
    weights, _ = torch.func.stack_module_state([model, copy.deepcopy(model)])
    return torch.vmap(lambda own: functional_call(model, own, x))(weights)


def checkpointed(model, x):
    return torch.autograd.grad(checkpoint(model, x, use_reentrant=False).sum(), [*model.parameters()])


def counted(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x).sum().backward()
    return counter.get_total_flops()


def replicated(model, x):
    def replica_of(module):
        replica = module._replicate_for_data_parallel()
        vars(replica).update({name: 2 * weight for name, weight in module.named_parameters()})
        return replica

    return nn.Sequential(*map(replica_of, model))(x)


def offloaded(model, x):
    return accelerate.cpu_offload(model, "cpu")(x)


def dual(model, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))))


def reloaded(program, x):
    assert "ckgen::" not in str(program.inlined_graph)
    torch.jit.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.jit.load(file)(x)


def exported(model, x, strict):
    program = torch.export.export(model, (x,), strict=strict)
    assert "ckgen" not in str(program.graph)
    return program.module()(x)


def onnx_operators(model, x, dynamo):
    import onnx

    if dynamo:
        proto = torch.onnx.export(model.eval(), (x,), dynamo=True, verbose=False).model_proto
    else:
        torch.onnx.export(model, (x,), file := io.BytesIO(), dynamo=False)
        proto = onnx.load_from_string(file.getvalue())
    return [list(node.op_type.encode()) for node in proto.graph.node]


SERVED = {
    "gradient penalty": penalty,
    "per-sample gradients": per_sample,
    "ensemble": ensemble,
    "jacrev": lambda model, x: torch.func.jacrev(model)(x),
    "vectorized jacobian": lambda model, x: torch.autograd.functional.jacobian(model, x, vectorize=True),
    "checkpoint": checkpointed,
    "flop counter": counted,
    "data parallel": replicated,
    "offload": offloaded,
    "inference mode": lambda model, x: torch.inference_mode()(model)(x),
    "in place": lambda model, x: torch.autograd.grad(model[:3](x).relu_().sum(), model[0].weight),
    "shallow copy": lambda model, x: copy.copy(model[2])(x),
    "make_fx": lambda model, x: torch.fx.experimental.proxy_tensor.make_fx(model)(x)(x + 1),
    "dynamic quantisation": lambda model, x: torch.ao.quantization.quantize_dynamic(model, {nn.Linear})(x),
}
TORCHSCRIPT = {
    "script": (lambda model, x: reloaded(torch.jit.script(model), x), "scripted"),
    "trace": (lambda model, x: reloaded(torch.jit.trace(model, x, check_trace=False), x), "traced"),
}
DECLINED = {
    **(TORCHSCRIPT if HAS_TORCHSCRIPT else {}),
    "export": (lambda model, x: exported(model, x, False), "exported"),
    "strict export": (lambda model, x: exported(model, x, True), "exported"),
    "onnx": (lambda model, x: onnx_operators(model, x, True), "exported"),
    "onnx by tracing": (lambda model, x: onnx_operators(model, x, False), "traced"),
    "symbolic trace": (lambda model, x: torch.fx.symbolic_trace(model[2:])(x), "Proxy"),
    "forward mode": (dual, "forward-mode"),
    "hessian": (lambda model, x: torch.func.hessian(lambda row: model(row).sum())(x[0]), "forward-mode"),
    "functionalize": (lambda model, x: torch.func.functionalize(model)(x), "unctionalize"),
    "subclass": (lambda model, x: model(x.as_subclass(Tagged)), "Tagged"),
    "nested": (lambda model, x: model[1](torch.nested.nested_tensor([x, x[1:]])).unbind(), "nested"),
}
STRICT = ["script", "trace", "export", "symbolic trace", "forward mode", "subclass"]


def warnings_of(tool, model):
    """It also compares the results with those of a model that is not patched."""
    x = torch.linspace(-1, 2, 24).sin().view(3, 8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = tool(model, x.clone())
        right = tool(small_model(), x.clone())
    assert type(found) is type(right)
    assert_close(found, right, rtol=1e-4, atol=1e-4)
    return [str(each.message) for each in caught if "ckgen patched" in str(each.message)]


@pytest.mark.parametrize("name", SERVED)
def test_ckgen_serves(name):
    model = small_model()
    assert len(patch(model, strict=True).swapped) == 3
    before = ckgen.launch_count()
    assert warnings_of(SERVED[name], model) == []
    assert ckgen.launch_count() > before


@pytest.mark.parametrize("name", DECLINED)
def test_the_module_runs_its_own_forward_and_warns_once(name):
    tool, reason = DECLINED[name]
    model = small_model()
    patch(model)
    (warning,) = warnings_of(tool, model)
    assert reason in warning
    assert warnings_of(tool, model) == []
    before = ckgen.launch_count()
    model(torch.ones(3, 8))
    assert ckgen.launch_count() == before + 3


@pytest.mark.parametrize("name", [name for name in STRICT if name in DECLINED])
def test_strict_raises(name):
    tool, reason = DECLINED[name]
    model = small_model()
    patch(model, strict=True)
    with pytest.raises(ckgen.CkgenError, match=reason):
        tool(model, torch.ones(3, 8))


@pytest.mark.filterwarnings("error")
def test_a_wrong_call_raises_pytorchs_error():
    model = nn.Sequential(nn.BatchNorm1d(8))
    patch(model)
    with pytest.raises(ValueError, match="more than 1 value") as caught:
        model(torch.ones(1, 8))
    assert not isinstance(caught.value, ckgen.CkgenError) and model[0].num_batches_tracked == 1


def test_fusers_find_the_classes():
    model = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU()).eval()
    patch(model)
    fused = torch.ao.quantization.fuse_modules(model, ["0", "1", "2"])
    x = torch.randn(1, 2, 3, 3)
    assert type(model[1]) is nn.BatchNorm2d and type(fused[1]) is nn.Identity
    assert_close(fused(x), model(x))


def test_an_offloaded_model_is_patched_and_unpatched():
    model, x = accelerate.cpu_offload(small_model(), "cpu"), torch.randn(3, 8)
    for change, launches in (patch, 3), (unpatch, 0):
        change(model)
        before = ckgen.launch_count()
        assert_close(model(x), small_model()(x))
        assert ckgen.launch_count() == before + launches


@pytest.fixture
def mesh():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield init_device_mesh("cpu", (2,))
    dist.destroy_process_group()


@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_sequence_parallel_norm_runs_on_its_shard(mesh, place):
    x = torch.randn(2, 3, 8, requires_grad=True)
    original, norm = small_model()[place], small_model()[place]
    patch(norm, strict=True)
    parallelize_module(norm, mesh, SequenceParallel())
    before = ckgen.launch_count()
    y = norm(x)
    assert y.placements == (Shard(1),) and y.shape == (2, 6, 8) and ckgen.launch_count() == before + 1
    dx, dw = torch.autograd.grad(y.to_local().sin().sum(), [x, norm.weight])
    right = original(x)
    assert dw.placements == (Partial(),)
    assert_close(
        (y.to_local(), dx, dw.to_local()),
        (right, *torch.autograd.grad(right.sin().sum(), [x, original.weight])),
    )


def test_a_row_is_gathered_before_it_is_reduced(mesh):
    x = DTensor.from_local(torch.randn(4, 3), mesh, [Shard(1)])
    assert ckgen.softmax(x).placements == (Replicate(),)
    assert ckgen.softmax(x, 0).placements == ckgen.elementwise("relu", x).placements == (Shard(1),)
    assert ckgen.reduce("sum", x, 0).placements == (Shard(0),)


def test_a_fully_sharded_model_trains(mesh):
    model = small_model()
    patch(model, strict=True)
    fully_shard(model[2], mesh=mesh)
    fully_shard(model, mesh=mesh)
    before = ckgen.launch_count()
    model(torch.randn(3, 8)).sum().backward()
    assert ckgen.launch_count() >= before + 6 and model[2].weight.grad.shape == (8,)
