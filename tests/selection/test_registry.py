"""The three kinds of registry: what each holds, chooses and explains."""

import shutil
import subprocess
import sys
from math import gcd

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ckgen
from ckgen import Registry, TensorSpec, instance
from ckgen.catalog.tuning import save_entry
from ckgen.catalog.workloads import read_workloads
from ckgen.checks import Case, make_arrays
from ckgen.extend import build
from tests.operators.harness import CPU, GPU_TARGETS, OPS, by_name, compile_plans, matrix

NARROW = instance("softmax", "sweep", "f32", KThreadSliceSize=2)
WIDE = instance("softmax", "sweep", "f32", InSrcVectorSize=4)
ADD = instance("add", "map", "f32")
X = np.random.default_rng(0).standard_normal((4, 64), np.float32)
EVEN, ODD = (ckgen.problem("softmax", TensorSpec((4, length), "f32")) for length in (64, 1023))


def names(instances):
    return [each.name for each in instances]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("build")
    assert len(build([NARROW, WIDE, ADD], CPU, path).having("built")) == 3
    return path


@pytest.fixture(autouse=True)
def shipped_afterwards():
    yield
    ckgen.use(None)


def test_a_loaded_registry_holds_what_was_built(folder):
    registry = Registry.load(folder, CPU)
    assert sorted(names(registry.instances())) == sorted(names([NARROW, WIDE, ADD]))
    assert names(registry.instances("add")) == names(registry.instances("elementwise")) == [ADD.name]
    assert registry.instances("layernorm") == [] and {each.target for each in registry.instances()} == {CPU}
    assert Case(ODD).run(registry.plan(ODD)) is None
    with pytest.raises(ckgen.UnsupportedProblem, match="needs x to be f32; it is f16"):
        registry.select(ckgen.problem("softmax", X.astype("f2")))
    with pytest.raises(ckgen.CkgenError, match="no build for gfx942; it has cpu-wave64"):
        Registry.load(folder, "gfx942")


WATCHED = """
import os, sys
import numpy as np
import ckgen

def watch(event, arguments):
    opens = event == "open" and not isinstance(arguments[0], int)
    writes = opens and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if writes or event.startswith(("subprocess", "os.fork", "os.posix_spawn", "os.mkdir", "fcntl.")):
        if not str(arguments[0]).startswith(os.environ["TMPDIR"]):
            print(event, arguments)

sys.addaudithook(watch)
registry = ckgen.Registry.load(sys.argv[1], "cpu-wave64")
registry.preload()
ckgen.use(registry)
print(ckgen.softmax(np.zeros(4, "f4")), "jinja2" in sys.modules)
"""


def test_a_loaded_registry_writes_nothing_locks_nothing_and_starts_nothing(folder, tmp_path, monkeypatch):
    """But for the temporary file through which the CPU back end loads code."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    output = subprocess.check_output([sys.executable, "-B", "-c", WATCHED, folder], text=True)
    assert output == "[0.25 0.25 0.25 0.25] False\n"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_planning_needs_no_gpu_and_no_compiler(target, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    plan = Registry.from_yaml(target=target).plan(ODD)
    assert plan.instance.target == target and plan.workspace_bytes >= 0


def test_choices_and_refusals():
    registry = Registry.from_instances([NARROW, WIDE, ADD, WIDE], CPU)
    assert sorted(names(registry.supported(EVEN))) == sorted(names([NARROW, WIDE]))
    assert registry.supported(EVEN)[0] == registry.select(EVEN) == registry.plan(EVEN).instance
    assert names(registry.supported(ODD)) == [NARROW.name] and NARROW.why_not(ODD) is None
    assert WIDE.why_not(ODD) == f"{WIDE.name} needs a row length divisible by 4; it is 1023"
    assert ADD.why_not(ODD) == f"{ADD.name} has op elementwise; the problem has softmax"
    for choice in NARROW, WIDE:
        assert registry.plan(EVEN, choice).instance == registry.plan(EVEN, choice.name).instance
        assert registry.plan(EVEN, choice).instance.name == choice.name
    with pytest.raises(ckgen.UnsupportedProblem, match="divisible by 4; it is 1023"):
        registry.plan(ODD, WIDE)
    with pytest.raises(ckgen.UnsupportedProblem) as refusal:
        Registry.from_instances([WIDE, ADD], CPU).plan(ODD)
    assert (
        str(refusal.value)
        == f"no instance for {CPU} supports softmax of f32 (4, 1023):\n  {WIDE.why_not(ODD)}"
    )


def test_a_file_lends_its_tiles_to_what_it_does_not_list(tmp_path):
    path = tmp_path / "instances.yaml"
    path.write_text(
        "version: 1\ninstances: [{op: layernorm, kernel: sweep, dtypes: f16, params: {BlockSize: 64}}]"
    )
    registry, problem = Registry.from_yaml(path, CPU), ckgen.problem("layernorm", X, epilogue="relu")
    derived = registry.select(problem)
    assert derived.name == instance("layernorm", "sweep", "f32", epilogue="relu", BlockSize=64).name
    assert Case(problem).run(registry.plan(problem, derived.name)) is None
    assert names(registry.instances()) == ["layernorm_sweep_f16_b64"]
    with pytest.raises(ckgen.UnsupportedProblem, match="has none of softmax"):
        registry.select(EVEN)
    assert Registry.from_instances(registry.instances(), CPU).supported(problem) == []


def test_weight_gradients_need_no_instances_of_their_own():
    registry = Registry.from_instances(
        [instance("layernorm_backward", "sweep", "f32", KThreadSliceSize=2)], CPU
    )
    problem = matrix("layernorm_backward", (4, 64))
    assert Case(problem).run(registry.plan(problem)) is None


@pytest.mark.parametrize("target", ["cpu-wave32", CPU])
def test_use(target):
    odd = X[:, :63]
    ckgen.softmax(odd)
    ckgen.use(Registry.from_instances([WIDE], target))
    assert_allclose(ckgen.softmax(X), ckgen.reference("softmax", X), rtol=1e-5)
    with pytest.raises(ckgen.UnsupportedProblem, match=f"no instance for {target}"):
        ckgen.softmax(odd)
    ckgen.use(None)
    ckgen.use(Registry.from_instances([WIDE], "gfx942"))
    assert_allclose(ckgen.softmax(odd), ckgen.reference("softmax", odd), rtol=1e-5)


@pytest.mark.parametrize("route", ["argument", "environment", "build"])
def test_a_tuned_choice_wins(route, folder, tmp_path, monkeypatch):
    plain = Registry.load(shutil.copytree(folder, tmp_path / "build"), CPU)
    path = tmp_path / ("build/tuning.yaml" if route == "build" else "tuning.yaml")
    other = plain.supported(EVEN)[1]
    save_entry(path, plain.device_name, CPU, EVEN, other.name, 1.0)
    if route == "environment":
        monkeypatch.setenv("CKGEN_TUNING", str(path))
    options = {"tuning": path} if route == "argument" else {}
    tuned = Registry.load(tmp_path / "build", CPU, **options)
    alike = ckgen.problem("softmax", X.reshape(2, 2, 1, 64), alpha=3)
    assert names(tuned.supported(alike)) == names(plain.supported(EVEN))[::-1]
    assert "tuned" in tuned.why(EVEN) and "tuned" not in tuned.why(ODD)
    assert "tuned" not in Registry.load(tmp_path / "build", CPU, batch_invariant=True, **options).why(EVEN)


@pytest.mark.parametrize("stale", ["softmax_gone_f32", WIDE.name])
def test_a_stale_choice_falls_back_with_a_warning(stale, tmp_path):
    save_entry(tmp_path / "tuning.yaml", Registry.from_instances([], CPU).device_name, CPU, ODD, stale, 1.0)
    registry = Registry.from_instances([NARROW, WIDE], CPU, tuning=tmp_path / "tuning.yaml")
    with pytest.warns(UserWarning, match=f"{stale}, is stale"):
        assert registry.select(ODD).name == NARROW.name


@pytest.mark.parametrize("op", ["layernorm", "softmax", "reduce"])
@pytest.mark.parametrize("length", [7, 33, 64, 1001, 4096, 40000])
def test_a_row_has_the_same_bits_in_any_batch(op, length):
    registry, most = Registry.from_yaml(target=CPU, batch_invariant=True), max(6, 40000 // length)
    arrays = make_arrays(matrix(op, (most, length)))
    runs = []
    for rows in slice(most), slice(1), slice(3, 4), slice(1, 3), slice(4, None):
        for x in arrays["x"][rows], arrays["x"][rows].copy():
            problem = matrix(op, x.shape, alignment=x.ctypes.data & -x.ctypes.data)
            runs.append((rows, x, registry.plan(problem)))
    compile_plans(plan for *_, plan in runs)
    whole = by_name(runs[0][2].problem, runs[0][2](**arrays))
    for rows, x, plan in runs:
        for name, result in by_name(plan.problem, plan(**arrays | {"x": x})).items():
            assert result.tobytes() == whole[name][rows].tobytes(), f"{plan} differs from {runs[0][2]}"


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_batch_invariant_selection_ignores_the_number_of_rows(target):
    registry = Registry.from_yaml(target=target, batch_invariant=True)
    for op in set(OPS) - {"add", "permute", "batchnorm_infer"}:
        for length in 33, 768, 4099, 65536:
            problems = [matrix(op, (rows, length), "bf16") for rows in (1, 2, 100, 5000)]
            problems.append(matrix(op, (100, length), "bf16", alignment=gcd(16, 2 * length)))  # from row 1
            chosen = {registry.select(problem).name for problem in problems}
            assert len(chosen) == 1, (length, chosen)


@pytest.mark.parametrize("op", ["layernorm", "softmax"])
def test_batch_invariant_selection_ignores_every_axis_of_the_batch(op):
    registry = Registry.from_yaml(target="sm_90", batch_invariant=True)
    batches = (1, 1), (1, 700), (4, 1), (4, 9), (64, 4000)
    problems = [ckgen.problem(op, ckgen.TensorSpec((*batch, 1024), "bf16")) for batch in batches]
    assert len({registry.select(problem).name for problem in problems}) == 1


def test_problems_are_recorded_once(tmp_path, monkeypatch):
    monkeypatch.setenv("CKGEN_RECORD", str(tmp_path / "met.yaml"))
    ckgen.use(None)
    for alpha in 1.0, 2.0:
        ckgen.softmax(X, [1], alpha=alpha)
        ckgen.elementwise("add", X, X[0])
    met = [workload.problem for workload in read_workloads(tmp_path / "met.yaml")]
    again = ckgen.problem("softmax", X), ckgen.problem("add", X, X[0])
    assert [problem.tensors for problem in met] == [problem.tensors for problem in again]


def test_after_preload_a_first_call_compiles_nothing(monkeypatch):
    registry = Registry.from_instances([instance("softmax", "sweep", "f32", BlockSize=128)], CPU)
    registry.preload()
    monkeypatch.setattr(subprocess, "Popen", None)
    assert Case(EVEN).run(registry.plan(EVEN)) is None


@pytest.mark.parametrize(
    "cause, mistake",
    [
        ("^path must be a path", lambda registry: Registry.load(None)),
        ("no-such", lambda registry: Registry.load("no-such-folder")),
        ("no-such", lambda registry: Registry.from_yaml("no-such.yaml")),
        ("no-such", lambda registry: Registry.from_instances([], CPU, tuning="no-such.yaml")),
        ("^tuning must be a path", lambda registry: Registry.from_instances([], CPU, tuning=True)),
        ("unknown target", lambda registry: Registry.from_yaml(target="h100")),
        ("takes a list", lambda registry: Registry.from_instances(WIDE)),
        ("takes a list", lambda registry: Registry.from_instances([WIDE.name])),
        ('did you mean "softmax"', lambda registry: registry.instances("sofmax")),
        ("unknown operator", lambda registry: registry.instances(["softmax"])),
        (r"ckgen.problem\(\)", lambda registry: registry.select(X)),
        (r"ckgen.problem\(\)", lambda registry: registry.supported("softmax")),
        (r"ckgen.problem\(\)", lambda registry: registry.plan(None, WIDE)),
        (r"ckgen.problem\(\)", lambda registry: WIDE.why_not(X)),
        (f'did you mean "{WIDE.name}"', lambda registry: registry.plan(EVEN, WIDE.name + "x")),
        ("has no instance", lambda registry: registry.plan(EVEN, [WIDE])),
        ("^device must be", lambda registry: registry.preload(3)),
        ("use takes a Registry", lambda registry: ckgen.use("build")),
    ],
)
def test_a_mistake_is_named(cause, mistake, tmp_path, monkeypatch):
    monkeypatch.setenv("CKGEN_RECORD", str(tmp_path / "met.yaml"))
    with pytest.raises(ckgen.CkgenError, match=cause):
        mistake(Registry.from_instances([WIDE], CPU))
