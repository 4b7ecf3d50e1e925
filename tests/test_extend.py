"""What users add: functors, operators, kernels, templates and back ends, and the examples of each.

What registers a name runs in a process of its own, so that other tests see only what ships.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ckgen
from ckgen.builder import codegen
from ckgen.builder.folder import build
from ckgen.paths import TEMPLATES
from ckgen.selection.listings import read_instances

EXAMPLES = Path(__file__).parents[1] / "examples"
CPU = ("--target", "cpu-wave64")
X = np.linspace(-2, 2, 96, dtype=np.float32).reshape(4, 24)


def python(*arguments, status=0, **environment):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status else done.stdout


def command(*arguments, **options):
    """The command line where there is no PyTorch, which the profiler would spend seconds importing."""
    program = "import sys; sys.modules['torch'] = None; from ckgen.cli import main; main()"
    return python("-c", program, *arguments, **options)


@pytest.mark.parametrize("program", ["swiglu.py", "l2norm/run.py", "matmul/run.py"])
def test_an_examples_program(program):
    assert "is right" in python(EXAMPLES / program)


@pytest.mark.parametrize(
    ("op", "row"), [("l2norm", {"shape": "2,96"}), ("matmul", {"shape": "20,9", "other": "9,40"})]
)
@pytest.mark.sampled(2)
def test_an_own_operator_gets_every_command(op, row, tmp_path):
    instances, workloads, row = (
        EXAMPLES / op / "instances.yaml",
        tmp_path / "rows.yaml",
        row | {"dtype": "f32"},
    )
    workloads.write_text(json.dumps({"version": 1, "workloads": [{"op": op, **row}]}))
    flags = [f"--{key}={value}" for key, value in row.items()]
    command("build", instances, *CPU, "--out", tmp_path / "build", "-j", 1)
    source = ("--build", tmp_path / "build", "--instances", instances, *CPU)
    verdicts = json.loads(command("verify", *source, "--json", "-j", 1))
    assert len(verdicts) >= 3 and {verdict["status"] for verdict in verdicts} == {"ok"}
    assert f"{op}_" in command("explain", op, *flags, *source)
    profiled = json.loads(command("profile", op, *flags, *source, "--json"))
    assert sum(entry["status"] == "ok" and entry["time_us"] > 0 for entry in profiled) >= 2
    command("tune", workloads, *source, "--out", tmp_path / "tuning.yaml")
    assert f"{op}_" in (tmp_path / "tuning.yaml").read_text()
    exported = command(
        "export", EXAMPLES / op / "workloads.yaml", *source, "--open-rows", "--out", tmp_path / "c"
    )
    assert f"ckgen_{op}_f32_nx" in exported


def test_an_own_kernel_compiles_for_gpus_and_explains_its_constraints(tmp_path):
    listed = f"version: 1\noperators: [{EXAMPLES / 'matmul'}]\ninstances:\n"
    entry = "  - {op: matmul, kernel: tiled, dtypes: f16, columns: [BlockSize, KPerBlock], rows: [%s]}\n"
    (file := tmp_path / "instances.yaml").write_text(listed + entry % "[256, 16], [256, 512]")
    command("build", file, "--target", "gfx942,sm_90", "--out", tmp_path / "build")
    targets = json.loads((tmp_path / "build/manifest.json").read_text())["targets"]
    assert [bool(e["code"]) for e in (*targets["gfx942"], *targets["sm_90"])] == [True, False, True, True]
    assert "shared (131072) <= shared_per_block (65536)" in targets["gfx942"][1]["reason"]
    file.write_text(listed + entry % "[192, 16]")
    error = command("build", file, *CPU, "--out", tmp_path / "build", status=2)
    assert "instances.yaml:4: BlockSize (192) must divide the tile's 1024 results" in error


PLUG_IN = """
import runpy
from dataclasses import replace
import ckgen
from ckgen.backends.cpu import CpuBackend
from ckgen.extend import register_backend

class Narrow(CpuBackend):
    def target(self, name):
        return replace(super().target("cpu-wave32"), name=name, cluster_size=1) if name == "narrow" else None

register_backend(Narrow())
ckgen.functor("thrice", "x", "3 * x")
runpy.run_path({operator!r})
"""
FIRST_USES = {
    "operator": 'print(np.allclose(ckgen.call("l2norm", x), 0.5))',
    "functor": 'print(np.allclose(ckgen.elementwise("thrice", x), 3))',
    "back end": """
registry = ckgen.Registry.from_instances([ckgen.instance("softmax", "sweep", "f32")], "narrow")
print(registry.target == "narrow" and np.allclose(registry.plan(ckgen.problem("softmax", x))(x), 0.25))
""",
}


def install(folder, source):
    (folder / "mine.py").write_text(source)
    (metadata := folder / "mine-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[ckgen]\nmine = mine\n")
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


@pytest.mark.parametrize("use", FIRST_USES)
def test_an_entry_point_is_loaded_by_the_first_unknown_name(use, tmp_path):
    environment = install(tmp_path, PLUG_IN.format(operator=str(EXAMPLES / "l2norm/l2norm.py")))
    start = "import sys, ckgen, numpy as np\nx = np.ones((2, 4), 'f4')\nassert 'mine' not in sys.modules\n"
    assert python("-c", start + FIRST_USES[use], **environment) == "True\n"


def test_a_broken_entry_point_is_named(tmp_path):
    error = command(
        "explain", "mine", "--shape", "4", "--dtype", "f32", status=2, **install(tmp_path, "1 / 0")
    )
    assert "plug-in mine failed to load: ZeroDivisionError" in error


def test_templates_override_a_shipped_kernel_and_an_edit_is_noticed(tmp_path):
    (kernel := tmp_path / "mine/kernels/map.hip").parent.mkdir(parents=True)
    (file := tmp_path / "instances.yaml").write_text(
        "version: 1\ntemplates: [mine]\ninstances:\n  - {op: add, kernel: map, dtypes: f32}\n"
    )
    shipped = (TEMPLATES / "kernels/map.hip").read_text().replace("void run(", "void shipped(")
    for body, expected in (("shipped(a);", 2 * X), ("", 0 * X)):
        kernel.write_text(f"{shipped}\nDEVICE void run(const Arguments& a) {{ {body} }}\n")
        plan = ckgen.Registry.from_yaml(file, "cpu-wave64").plan(ckgen.problem("add", X, X))
        assert np.array_equal(plan(X, X, out=np.zeros_like(X)), expected)

    before = codegen.fingerprint(plan.instance)
    for other in ("build/manifest.json", ".git/index", "tuning.yaml"):
        (tmp_path / "mine" / other).parent.mkdir(exist_ok=True)
        (tmp_path / "mine" / other).write_text("no template")
    assert codegen.fingerprint(plan.instance) == before


FUNCTORS = """
version: 1
functors:
  extend_pair: {inputs: [a, b], expr: ["a + k * b", "where(a > b, a, -b)"], params: {k: 2.0}}
  extend_lift: {inputs: t, expr: "max(t, floor_at)", params: {floor_at: 0.0}}
instances:
  - {op: extend_pair, kernel: map, dtypes: f32}
  - {op: rmsnorm, epilogue: extend_lift, kernel: sweep, dtypes: f32}
"""
FROM_THE_BUILD = """
import sys, ckgen, numpy as np
ckgen.use(ckgen.Registry.load(sys.argv[1], "cpu-wave64"))
x = np.linspace(-2, 2, 96, dtype=np.float32).reshape(4, 24)
first, second = ckgen.elementwise("extend_pair", x, x * x, k=3.0)
assert np.allclose(first, x + 3 * x * x, atol=1e-5) and np.array_equal(second, np.where(x > x * x, x, -x * x))
lifted = ckgen.rmsnorm(x, eps=0.0, epilogue=("extend_lift", {"floor_at": -0.5}))
print(np.allclose(lifted, np.maximum(x / np.sqrt((x * x).mean(1, keepdims=True)), -0.5), atol=1e-5))
"""


def test_a_build_carries_its_functors_to_another_process(tmp_path):
    (file := tmp_path / "instances.yaml").write_text(FUNCTORS)
    catalog = read_instances(file)
    build(catalog.instances, "cpu-wave64", tmp_path / "build", functors=catalog.functors)
    file.unlink()
    assert python("-c", FROM_THE_BUILD, tmp_path / "build") == "True\n"


def test_a_functor_from_python_has_several_outputs_serves_as_epilogue_and_can_be_redefined():
    ckgen.functor("extend_both", "x", ["sin(x)", "cos(x)"])
    np.testing.assert_allclose(ckgen.elementwise("extend_both", X), (np.sin(X), np.cos(X)), atol=1e-5)
    with pytest.raises(ckgen.CkgenError, match="one input and one output"):
        ckgen.layernorm(X, epilogue="extend_both")
    for formula, function in (("x * x", np.square), ("abs(x)", np.abs)):
        ckgen.functor("extend_last", "x", formula)
        expected = function(ckgen.reference("layernorm", X))
        np.testing.assert_allclose(ckgen.layernorm(X, epilogue="extend_last"), expected, rtol=1e-5, atol=1e-5)


def test_a_formula_is_never_evaluated():
    with pytest.raises(ckgen.CkgenError, match='column 5.*unknown function "exit"'):
        ckgen.functor("extend_wrong", "x", "x + exit(1)")


def test_extend_needs_no_import_of_its_own():
    program = "import ckgen; print(ckgen.extend.Operator.__name__)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Operator\n"


RECORDED = """
import ckgen, numpy as np
ckgen.functor("leaky_gate", ["a", "b"], "max(a, slope * a) * b", {"slope": 0.5})
ckgen.functor("cubed", "x", "x * x * x", derivative="3 * x * x")
x = np.ones((4, 64), "f4")
ckgen.elementwise("leaky_gate", x, x)
ckgen.layernorm(x, x[0], x[0], epilogue="cubed")
"""


def test_a_program_with_its_own_functors_is_recorded_built_tuned_and_exported(tmp_path):
    met, folder = tmp_path / "met.yaml", tmp_path / "build"
    python("-c", RECORDED, CKGEN_RECORD=str(met))
    assert met.read_text() == (Path(__file__).parent / "data/format-2/workloads.yaml").read_text()
    tuned = command("tune", met, *CPU, "--instance", "*p_f32*", "--out", tmp_path / "tuning.yaml", "--json")
    winners = {entry["name"] for entry in json.loads(tuned)}
    built = command(
        "build", "--for", met, *CPU, "--tuning", tmp_path / "tuning.yaml", "--out", folder, "--json"
    )
    assert len(winners) == 2 and winners <= {entry["name"] for entry in json.loads(built)}
    exported = command("export", met, "--build", folder, *CPU, "--out", tmp_path / "c")
    assert "leaky_gate" in exported and "cubed" in exported


SLOW_GRADIENT = """
import sys, ckgen, torch
ckgen.use(ckgen.Registry.from_yaml(sys.argv[1], "cpu-wave64"))
sys.stderr = sys.stdout
for rows in 2, 3:
    x = torch.randn(rows, 8, requires_grad=True)
    found, right = ckgen.call("l2norm", x), torch.nn.functional.normalize(x)
    torch.testing.assert_close(*(torch.autograd.grad(y[0, 0], x) for y in (found, right)))
"""


def test_the_gradient_of_a_hand_written_operator_warns_once():
    printed = python("-c", SLOW_GRADIENT, EXAMPLES / "l2norm/instances.yaml")
    assert printed.count("l2norm is no formula, so its gradient runs through its reference") == 1
