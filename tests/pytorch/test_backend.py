"""torch.compile(backend="ckgen"), and explicit calls under plain Inductor. On a GPU they run there too."""

import copy
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._inductor.utils import run_and_get_code
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import ckgen.torch
from ckgen.torch.backend import entry, inductor, offers, races
from ckgen.torch.backend.rewrites import repeat_for_upsampling

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ALL = {"ckgen_takes": "all"}


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    torch._dynamo.utils.counters.clear()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def compiled(function, options=None, **settings):
    return torch.compile(function, backend="ckgen", options=ALL | (options or {}), fullgraph=True, **settings)


def draw(*shape, **options):
    return torch.randn(*shape, device=DEVICE, **options)


def taken():
    return [region for region in ckgen.torch.regions() if region.taken]


def reasons():
    return " ".join(region.reason for region in ckgen.torch.regions() if not region.taken)


def has(region, operator):
    return any(name.startswith(operator) for name in region.nodes)


def launches(function, *arguments):
    """ckgen's launches in a call, and the names of PyTorch's operators and of Inductor's kernels."""
    before = ckgen.launch_count()
    with torch.profiler.profile() as profile:
        function(*arguments)
    return ckgen.launch_count() - before, {event.name for event in profile.events()}


def step(function, model, x):
    x = x.detach().requires_grad_()
    y = function(x)
    return (
        y.detach(),
        torch.autograd.grad(y.float().cos().sum(), [x, *model.parameters()]),
        model.state_dict(),
    )


def assert_trains_alike(model, run, inputs, tolerance=1e-3):
    original = copy.deepcopy(model)
    for x in inputs:
        found, right = step(run, model, x), step(original, original, x)
        assert_close(found, right, rtol=tolerance, atol=tolerance)
        assert found[0].stride() == right[0].stride()


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8)) for _ in range(2))
        self.to(DEVICE)

    def forward(self, x):
        return (self.second(F.silu(self.first(x))) + x).relu()


def images(count=3, side=6, layout=torch.channels_last):
    return draw(count, 8, side, 5).contiguous(memory_format=layout)


@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.sampled(2)
def test_a_region_has_a_norm_with_all_around_it(layout):
    model = Block().to(memory_format=layout)
    assert_trains_alike(model, compiled(model), [images(layout=layout), images(layout=layout)])
    first, second = (region for region in taken() if has(region, "var_mean"))
    assert has(first, "add") and has(second, "relu")
    assert len([region for region in taken() if has(region, "sum")]) == 2


def test_pooling_on_images_of_any_size():
    model = nn.Sequential(nn.BatchNorm2d(8), nn.MaxPool2d(3, 2, 1), nn.Flatten(), nn.Softmax(-1)).to(DEVICE)
    run = compiled(model, dynamic=True)
    assert_trains_alike(model, run, [images(3, 7)])
    assert any("pooling" in region.reason for region in taken())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(model, run, [images(4, 11)])  # PyTorch 2.11 itself guards on an odd side.


def test_dynamic_shapes_need_no_more_graphs():
    model = nn.Sequential(nn.GroupNorm(2, 8), nn.SiLU(), nn.Upsample(scale_factor=2)).to(DEVICE)
    run = compiled(model, dynamic=True)
    assert_trains_alike(model, run, [images(3, 7)])
    assert any(has(region, "var_mean") for region in taken()) and not any(
        "index" in str(r) for r in ckgen.torch.regions()
    )
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(model, run, [images(4, 9), images(2, 16), images(3, 7)])


def test_a_region_assumes_nothing_of_a_length():
    def function(x, y):
        return (x.exp().view(-1) + y.sin().view(-1)).sum()

    run = compiled(function, dynamic=True)
    x, y = draw(6, 4), draw(12, 2)
    assert_close(run(x, y), function(x, y))
    with torch.compiler.set_stance("fail_on_recompile"):
        x, y = draw(3, 10), draw(15, 2)
        assert_close(run(x, y), function(x, y))


def test_autocast_and_checkpoints():
    model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 8)).to(DEVICE)

    @torch.autocast(DEVICE, torch.bfloat16)
    def function(x):
        return checkpoint(model, x, use_reentrant=False)

    x = draw(5, 8)
    assert_close(step(compiled(function), model, x), step(function, model, x), rtol=0.05, atol=0.05)
    assert len([region for region in taken() if has(region, "var_mean")]) == 2


class Layers(nn.Sequential):
    """Dynamo traces no frame of PyTorch's own."""

    def forward(self, x):
        return super().forward(x)


def test_distributed_data_parallel(tmp_path):
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = Layers(*(layer for _ in range(2) for layer in (nn.Linear(600, 600), nn.LayerNorm(600))))
        original, x = copy.deepcopy(model.to(DEVICE)), draw(4, 600)
        shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
        for run in torch.compile(shared, backend="ckgen", options=ALL), original:
            run(x).cos().sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert_close(
        *([weight.grad for weight in each.parameters()] for each in (model, original)), rtol=1e-3, atol=1e-3
    )
    assert len([region for region in taken() if has(region, "var_mean")]) == 2


def test_what_no_formula_has_stays_inductors():
    def function(x, order):
        y = (x - x.mean(1, keepdim=True)).cumsum(0)[order]
        return y.softmax(0).softmax(1), order**5 + 1

    x, order = draw(6, 8), torch.randperm(6, device=DEVICE)
    assert_close(compiled(function)(x, order), function(x, order))
    left = [region for region in ckgen.torch.regions() if not region.taken]
    assert {region.nodes for region in left} >= {("index",), ("pow_1",)}
    assert "constant power" in reasons() and len([region for region in taken() if has(region, "exp")]) >= 2


def test_a_gradient_finds_its_ties():
    def function(x):
        return (x.tanh() * 1.7).amax(1).sum()

    x = draw(16, 40, requires_grad=True)
    assert_close(*(torch.autograd.grad(run(x), x) for run in (compiled(function), function)))
    assert "ties" in reasons()


def test_inputs_are_overwritten_only_when_nothing_needs_them():
    def function(x, mean, total, square):
        old = x * mean
        mean.lerp_(x.mean(0), 0.5)
        total.add_(x.sum(0))
        square.copy_(square.t() * 2)
        return old, x @ total

    ours = draw(40, 8), draw(8), draw(8), draw(8, 8)
    theirs, run = copy.deepcopy(ours), compiled(function)
    for _ in range(2):
        assert_close((run(*ours), ours), (function(*theirs), theirs), rtol=1e-4, atol=1e-4)


def test_slices_joins_and_misaligned_inputs():
    def function(x):
        first, second = x[:, 1:].chunk(2, -1)
        return torch.cat([second, -first], -1).softmax(-1)

    run, memory = compiled(function), draw(200)
    for start in (0, 1, 4):
        x = memory[start : start + 5 * 17].view(5, 17)
        assert_close(run(x), function(x))
    assert len(taken()) == 1


@pytest.mark.parametrize(
    "options", [{"scale_factor": (2, 3)}, {"size": (12, 5), "mode": "nearest-exact"}, {"size": (9, 10)}]
)
def test_upsampling_is_rewritten_only_where_it_repeats(options):
    def seen_by(module, inputs):
        for node in [*module.graph.nodes]:
            repeat_for_upsampling(node)
        assert any(node.target is F.interpolate for node in module.graph.nodes) == (
            options.get("size") == (9, 10)
        )
        module.recompile()
        return module

    for layout in (torch.channels_last, torch.contiguous_format):
        x = images(layout=layout)
        found = torch.compile(lambda x: F.interpolate(x, **options), backend=seen_by)(x)
        assert_close(found, F.interpolate(x, **options), rtol=0, atol=0, check_stride=True)


def norm(x):
    return F.batch_norm(x, None, None, training=True).relu()


def test_nothing_is_taken_on_the_cpu_by_default():
    x = torch.randn(4, 8)
    assert_close(torch.compile(norm, backend="ckgen")(x), norm(x))
    assert not taken() and "on the cpu" in reasons()
    with pytest.raises(Exception, match="ckgen_takes must be one of faster, timed, all"):
        torch.compile(norm, backend="ckgen", options={"ckgen_takes": "most"})(x)


def test_the_estimates_for_an_h100(monkeypatch):
    """The graphs are only looked at."""
    monkeypatch.setattr(offers, "target_of", lambda place: "sm_90")
    monkeypatch.setattr(entry, "start_compiling", lambda instances: None)

    def is_taken(function, *shape):
        x = torch.empty(shape, dtype=torch.bfloat16)
        x = x.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else x
        table = torch._inductor.decomposition.select_decomp_table()
        module = make_fx(function, table, tracing_mode="fake")(x)
        with inductor.V.set_fake_mode(next(iter(module.graph.nodes)).meta["val"].fake_mode):
            entry.take_regions("faster", ["cpu"], module.graph)
        return ckgen.torch.regions()[-1].taken

    assert is_taken(norm, 128, 64, 56, 56)
    assert is_taken(lambda x: F.silu(F.group_norm(x, 32)), 4, 256, 128, 128)
    assert not is_taken(lambda x: F.layer_norm(x, [768]), 65536, 768)
    assert is_taken(lambda x: F.layer_norm(x, [1160]), 65536, 1160)
    assert not is_taken(lambda x: x * (x * x).mean(-1, keepdim=True).rsqrt(), 16384, 4096)
    assert not is_taken(lambda x: F.gelu(x) + x, 65536, 768)


@pytest.mark.parametrize("is_faster", [True, False])
def test_a_timed_choice_keeps_the_faster(is_faster, monkeypatch):
    def microseconds(work, device):
        before = ckgen.launch_count()
        assert measure(work, device) > 0
        return 1.0 if (ckgen.launch_count() > before) == is_faster else 9.0

    measure = inductor.microseconds
    monkeypatch.setattr(inductor, "microseconds", microseconds)
    monkeypatch.setattr(races, "_results", {})
    model, x, seed = Block().second, images(), torch.get_rng_state()
    with torch._inductor.config.patch(fx_graph_cache=False), torch.no_grad():
        assert_close(compiled(model, {"ckgen_takes": "timed"})(x), model(x), rtol=1e-4, atol=1e-4)
    (region,) = (region for region in ckgen.torch.regions() if has(region, "var_mean"))
    assert region.taken == is_faster and "took" in region.reason and torch.equal(seed, torch.get_rng_state())


def test_a_users_own_pass_runs_first():
    def to_sine(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.cos.default):
            node.target = torch.ops.aten.sin.default

    x = draw(4, 8)
    assert_close(compiled(lambda x: x.cos(), {"post_grad_custom_post_pass": to_sine})(x), x.sin())
    assert taken()


PROGRAM = """
import sys, torch
if sys.argv[1] == "another":
    import ckgen.torch.backend.inductor
    ckgen.torch.backend.inductor.digest_of_ckgen = lambda: b"another"
x = torch.randn(4, 8)
run = torch.compile(lambda x: x.softmax(0), backend="ckgen", options={"ckgen_takes": "all"})
torch.testing.assert_close(run(x), x.softmax(0))
import ckgen.torch
hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
print(hits, [each.taken for each in ckgen.torch.regions()])
"""


def test_the_caches_serve_another_process_but_not_another_ckgen(tmp_path, monkeypatch, full):
    def printed(version):
        return subprocess.check_output([sys.executable, "-c", PROGRAM, version], text=True).strip()

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    assert [printed("this"), printed("this")] == ["0 [True]", "1 [True]"]
    assert not full or printed("another") == "0 [True]"


def test_an_explicit_call_skips_the_dispatcher_and_writes_in_place():
    def function(x, out, mean, variance):
        y = ckgen.batchnorm_train(x, running_mean=mean, running_variance=variance)
        ckgen.softmax(y, out=out)
        ckgen.rmsnorm(x, out=x)

    ours = draw(6, 8), draw(6, 8), draw(8), draw(8).abs()
    theirs, run = copy.deepcopy(ours), torch.compile(function, fullgraph=True)
    run(*ours), function(*theirs)
    count, names = launches(run, *ours)
    function(*theirs)
    assert_close(ours, theirs)
    assert count == 3 and "ckgen::call" not in names
    _, (code,) = run_and_get_code(torch.compile(lambda *tensors: function(*tensors)), *ours)
    assert "async_compile.cpp" not in code and "async_compile.triton" not in code
    assert "ckgen" in torch._inductor.config.unsafe_marked_cacheable_functions


def test_a_scatter_writes_into_the_graphs_input():
    def function(k, k_cache, v_cache, slots):
        ckgen.store_kv(k, k, k_cache, v_cache, slots, v_scale=2.0, skip=1)

    ours = draw(3, 2, 8), draw(2, 4, 2, 8), draw(2, 4, 2, 8), torch.tensor([6, 1, 2], device=DEVICE)
    theirs = copy.deepcopy(ours)
    _, (code,) = run_and_get_code(torch.compile(function, fullgraph=True), *ours)
    function(*theirs)
    assert_close(ours, theirs)
    assert "async_compile.cpp" not in code and "async_compile.triton" not in code


def test_an_explicit_call_copies_where_it_must():
    def function(x, square, blend):
        ckgen.permute(square, (1, 0), out=square.new_empty(8, 8)).add_(1)
        square.copy_(ckgen.permute(square, (1, 0)))
        old = blend + 0
        ckgen.softmax(x, beta=0.5, out=blend)
        return old, ckgen.layernorm(x.t()[:, 1:])

    run = torch.compile(function, fullgraph=True, dynamic=True)
    for rows in (6, 11):
        ours = draw(rows, 5), draw(8, 8), draw(rows, 5)
        theirs = copy.deepcopy(ours)
        assert_close((run(*ours), ours), (function(*theirs), theirs))


@NO_GPU
@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune-no-cudagraphs"])
def test_modes(mode):
    model = Block().to(memory_format=torch.channels_last)
    run, original = torch.compile(model, backend="ckgen", mode=mode), copy.deepcopy(model)
    for _ in range(4):
        x = images(64, 1024)
        before = ckgen.launch_count()
        (y, (dx, *_), state), (right_y, (right_dx, *_), right) = (
            step(run, model, x),
            step(original, original, x),
        )
        assert_close((y, state), (right_y, right), rtol=1e-3, atol=1e-3)
        assert (dx - right_dx).norm() < 1e-2 * right_dx.norm()
    if mode == "reduce-overhead":
        assert taken() and ckgen.launch_count() == before  # The last step was a replay.
    else:
        assert any("took" in region.reason for region in ckgen.torch.regions())


def test_a_value_is_needed_on_both_sides_of_a_wall():
    def function(x, target, weight):
        return F.cross_entropy(x, target, weight, ignore_index=1)

    x, target, weight = draw(6, 4, requires_grad=True), torch.arange(6, device=DEVICE) % 4, draw(4).abs()
    losses = [run(x, target, weight) for run in (compiled(function), function)]
    assert_close(*((loss, torch.autograd.grad(loss, x)) for loss in losses))
