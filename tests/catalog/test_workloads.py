import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import ckgen
from ckgen import TensorSpec
from ckgen.catalog import workloads
from ckgen.catalog.reader import parsing
from ckgen.catalog.workloads import problem_of, read_workloads, record, row_of
from ckgen.errors import InputError
from ckgen.extend import register_operator
from ckgen.operators.functors import DEFINED, functor
from ckgen.operators.operand import Operand
from ckgen.operators.operator import Operator
from ckgen.operators.space import Space
from ckgen.paths import WORKLOADS


def problem(text):
    return problem_of({"dtype": "f16", "shape": [2, 4, 3, 5]} | yaml.safe_load(f"{{{text}}}"))


def facts(p):
    return p.op, p.functor, p.epilogue, p.tensors, p.dtypes, p.keywords, p.scalars


def softmax(length, **scalars):
    return ckgen.problem("softmax", TensorSpec((2, length), "f16"), **scalars)


def lengths(path):
    return sorted(w.row["shape"][-1] for w in read_workloads(path))


def test_the_shipped_list():
    workloads = read_workloads(WORKLOADS)
    assert {"seed", "model", "hard"} <= {w.set for w in workloads}
    assert len({(w.set, w.label) for w in workloads}) == len(workloads)
    assert "groupnorm f16 16x320x64x64 swish groups=32 nhwc" in {w.label for w in workloads}


def test_a_row_gives_the_functions_problem():
    x, weights = TensorSpec((2, 4, 3, 5), "f16", (60, 1, 20, 4)), TensorSpec((4,), "f16")
    called = ckgen.problem("groupnorm", x, 2, weights, weights, eps=1e-3, epilogue=("swish", {"beta": 2}))
    row = "op: groupnorm, groups: 2, layout: nhwc, eps: 1e-3, epilogue: "
    for epilogue in ("[swish, {beta: 2}]", "{swish: {beta: 2}}", "swish, epilogue_beta: 2"):
        assert facts(problem(row + epilogue)) == facts(called)


def test_flags_as_text():
    row = {"OP": "LayerNorm", "shape": "4x8x2", "dtype": "half", "dims": "1,2", "save_stats": "yes"}
    x, beta = TensorSpec((4, 8, 2), "f16"), TensorSpec((8, 2), "f32")
    called = ckgen.problem("layernorm", x, None, beta, dims=(1, 2), save_stats=True)
    assert facts(problem_of(row | {"operands": "{gamma: null, beta: {dtype: f32}}"})) == facts(called)


def test_what_is_present_by_default():
    assert list(problem("op: layernorm").tensors) == ["x", "gamma", "beta", "y"]
    assert list(problem("op: rmsnorm, residual: true, gamma: false").tensors) == ["x", "residual", "y", "sum"]
    assert list(problem("op: batchnorm_train").tensors) == ["x", "scale", "bias", "y"]
    assert problem("op: batchnorm_train, running_mean: true").tensors["running_mean"] == TensorSpec(
        (4,), "f32"
    )
    assert problem("op: layernorm_backward").tensors["mean"] == TensorSpec((2, 4, 3), "f32")


def test_layouts():
    assert problem("op: add, other: transposed").tensors["b"].strides == (60, 15, 1, 3)
    assert problem("op: add, other: [5]").tensors["b"].shape == (5,)
    tensors = problem("op: softmax_backward, shape: [2, 3, 5], layout: channels_last").tensors
    assert {spec.strides for spec in tensors.values()} == {(15, 1, 3)}


@pytest.mark.parametrize(
    "text",
    [
        "op: layernorm, dims: [1, 3], eps: 0.5, save_stats: true, stats_dtype: f16, compute_dtype: f64",
        "op: layernorm, gamma: false, residual: true, operands: {sum: {alignment: 4}}",
        "op: rmsnorm, residual: true, operands: {residual: {dtype: f32}}",
        "op: layernorm, operands: {gamma: {shape: [1, 4, 1, 5], dtype: f32}, y: {strides: [1, 2, 8, 24]}}",
        "op: groupnorm, groups: 2, layout: nhwc, epilogue: swish, epilogue_beta: 2.0, out_dtype: f32",
        "op: groupnorm_backward, groups: 2, strides: [-120, 30, 10, 2], alignment: 2",
        "op: layernorm_backward, operands: {dbeta: {dtype: f32}}",
        "op: batchnorm_train, running_variance: true, momentum: 0.5",
        "op: batchnorm_backward, operands: {dy: {dtype: f32}}",
        "op: reduce, name: max, dims: null, indices: true, keepdims: true",
        "op: permute, order: [3, 1, 0, 2], scale: 2.0",
        "op: add, other: transposed",
        "op: bilinear, other: [], alpha: 3.0",
        "op: add_of_3, shape: [1, 5], operands: {b: {shape: [7, 1], dtype: bf16}}",
        "op: softmax, shape: [0, 3], dims: []",
    ],
)
def test_row_of_inverts_problem_of(text):
    given = {"dtype": "f16", "shape": [2, 4, 3, 5]} | yaml.safe_load(f"{{{text}}}")
    row = yaml.safe_load(yaml.safe_dump(row_of(problem_of(given))))
    assert facts(problem_of(row)) == facts(problem_of(given))
    assert row == given


def test_a_null_option_is_left_out():
    row = {"op": "quantize", "dtype": "f16", "shape": [2, 8]}
    assert facts(problem_of(row | {"group": None})) == facts(problem_of(row))


def test_numpy_values_become_plain():
    x = np.zeros((3, 4), np.float32)[:, ::2]
    row = row_of(ckgen.problem("softmax", x, (np.int64(0),), alpha=np.float32(2)))
    assert yaml.safe_load(yaml.safe_dump(row)) == row
    assert (row["dims"], row["strides"], row["alpha"]) == ([0], [4, 2], 2)


def test_a_users_operator(forget_definitions):
    def space(a, b):
        if a.shape[1] != b.shape[0]:
            raise InputError("the shapes do not match")
        return Space((*a.shape, b.shape[1]), (1,), axes={"a": (0, 1), "b": (1, 2), "c": (0, 2)})

    operands = (Operand("a"), Operand("b"), Operand("c", output=True))
    register_operator(Operator("product", "", operands, space, dict))
    called = ckgen.problem("product", TensorSpec((2, 3), "f32"), TensorSpec((3, 4), "f32"))
    assert facts(problem_of(row_of(called))) == facts(called)


@pytest.mark.parametrize(
    "text, cause",
    [
        ("op: groupnorm", 'needs "groups"'),
        ("op: softmax, dim: 1", 'did you mean "dims"'),
        ("op: softmax, dims: last", "dims must be an integer"),
        ("op: softmax, other: [5]", "has none"),
        ("op: reduce", "needs a functor"),
        ("op: add, shape: [4], other: transposed", "two axes"),
        ("op: add, operands: {b: null}", "not optional"),
        ("op: add, strides: [1]", "a: shape"),
        ("op: layernorm, operands: {mean: {}}", "save_stats"),
        ("op: layernorm, operands: {gama: null}", 'did you mean "gamma"'),
        ("op: layernorm, epilogue: []", "epilogue must be"),
    ],
)
def test_a_wrong_row(text, cause):
    with pytest.raises(InputError, match=cause):
        problem(text)


def test_a_files_errors_come_at_once(tmp_path):
    (path := tmp_path / "w.yaml").write_text(
        "workloads:\n"
        "  - {op: softmax, dtype: f16, shape: 4x8, open_rows: true}\n"
        "  - {op: softmx, dtype: f16, shape: 4x8}\n"
        "  - op: softmax\n"
        "    dtype: f61\n"
        "    shape: 4,-8\n"
        "    colour: red\n"
    )
    with pytest.raises(InputError) as caught:
        read_workloads(path)
    assert [int(line.split(":")[1]) for line in str(caught.value).splitlines()] == [3, 5, 6, 7]
    path.write_text("\n".join(path.read_text().splitlines()[:2]))
    assert read_workloads(path)[0].row == {
        "op": "softmax",
        "dtype": "f16",
        "shape": [4, 8],
        "open_rows": True,
    }


OLD = "{set: mine, op: Softmax, dtype: half, shape: 2x8}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        f"workloads:\n    - {OLD}  # mine",
        f"workloads:\r\n- {OLD}\r\n# mine\r\nversion: 1\r\n",
        f"workloads: [{OLD}]  # mine\n",
        f"---\nworkloads:\n  - {OLD}  # mine\n...\n",
        "workloads: []  # mine\n",
        "workloads:  # mine\nversion: 1\n",
    ],
)
def test_record_adds_once_and_keeps_the_rest(tmp_path, text, encoding):
    (path := tmp_path / "w.yaml").write_bytes(text.encode(encoding))
    for new in (softmax(8), softmax(9), softmax(9, alpha=2.0)):
        record(new, path)
    assert lengths(path) == [8, 9]
    assert "# mine" in path.read_text() and (OLD in text) == (OLD in path.read_text())


def test_record_parses_no_more_for_a_long_list_than_for_a_short_one(tmp_path, monkeypatch):
    path, parse, parsed = tmp_path / "w.yaml", yaml.parse, []
    monkeypatch.setattr(
        yaml, "parse", lambda text, loader: (parsed.append(len(text)), parse(text, loader))[1]
    )
    characters = []
    for length in range(10, 50):
        parsed.clear()
        record(softmax(length), path)
        record(softmax(10, alpha=2.0), path)
        characters.append(sum(parsed))
    assert max(characters[5:]) <= max(characters[:5])
    assert lengths(path) == list(range(10, 50))


def test_record_stops_at_the_limit_of_reading(tmp_path, monkeypatch):
    path = tmp_path / "w.yaml"
    for module in (parsing, workloads):
        monkeypatch.setattr(module, "MAX_VALUES", 41)  # The top has five values, and each row nine.
    for length in range(2, 6):
        record(softmax(length), path)
    with pytest.warns(RuntimeWarning, match="over the limit"):
        record(softmax(6), path)
    assert lengths(path) == [2, 3, 4, 5]


def test_record_from_threads_and_processes(tmp_path):
    path = tmp_path / "new/w.yaml"
    script = (
        "import sys, ckgen.catalog.workloads as w\n"
        "for n in range(10, 30):\n"
        "    w.record(w.problem_of(dict(op='softmax', dtype='f16', shape=[2, n])), sys.argv[1])\n"
    )
    others = [subprocess.Popen([sys.executable, "-c", script, path]) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: record(softmax(n), path), range(1, 20)))
    assert [other.wait() for other in others] == [0, 0]
    assert lengths(path) == list(range(1, 30))


@pytest.mark.parametrize("text", ["instances: []\n", "workloads: [\n", f"workloads: {OLD}\n"])
def test_record_leaves_a_file_that_it_cannot_extend(tmp_path, text):
    (path := tmp_path / "w.yaml").write_text(text)
    with pytest.warns(RuntimeWarning, match="did not record"):
        record(softmax(3), path)
    assert path.read_text() == text


def test_record_warns_if_it_cannot_write(tmp_path):
    with pytest.warns(RuntimeWarning, match="cannot be written"):
        record(softmax(3), tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"# mine\nworkloads:\n  - {OLD}\n",
        f"workloads: [{OLD}]\nVersion: 1  # mine\n",
        f"{{workloads: [{OLD}]}}  # mine\n",
        "version: 2\nfunctors: {other: {inputs: x, expr: x}}  # mine\nworkloads:\n",
    ],
)
def test_record_keeps_the_definitions_of_functors(tmp_path, text):
    (path := tmp_path / "w.yaml").write_text(text)
    defined = [
        functor("on", ["a", "b"], "max(a, slope * b)", {"slope": 1e-7}),
        functor("recorded_cube", "x", "x * x * x", derivative="3 * x * x"),
    ]
    rows = [{"op": "on"}, {"op": "layernorm", "epilogue": "recorded_cube"}]
    for row in rows * 2:
        record(problem_of(row | {"dtype": "f16", "shape": [2, 8]}), path)
    for each in defined:
        del DEFINED[each.name]
    assert len(read_workloads(path)) == 2 + (OLD in text)
    assert [DEFINED[each.name] for each in defined] == defined
    assert ("# mine" in text) == ("# mine" in path.read_text())


def test_record_needs_version_2_only_for_functors_and_never_replaces_one(tmp_path):
    path = tmp_path / "w.yaml"
    record(softmax(8), path)
    assert "version: 1" in path.read_text()
    row = {"op": "changing", "dtype": "f16", "shape": [8]}
    functor("changing", "x", "x + 1")
    record(problem_of(row), path)
    before = path.read_text()
    functor("changing", "x", "x + 2")
    with pytest.warns(RuntimeWarning, match="another definition of changing"):
        record(problem_of(row), path)
    assert path.read_text() == before and "version: 2" in before


@pytest.mark.parametrize(
    ("inputs", "params", "padding"),
    [(["x", "X"], ["a", "A"], 0), (["op", "shape"], ["Set", "Op"], 0), (["x", "w"], ["a", "b"], 4000)],
)
@pytest.mark.parametrize("kind", ["formula", "functor"])
def test_whatever_can_be_defined_can_be_recorded(tmp_path, forget_definitions, kind, inputs, params, padding):
    text = "{} * {} + {} * {}".format(*inputs, *params)
    defaults = dict.fromkeys(params, 1.0)
    if kind == "formula":
        body = "# ...\n" * padding + f"y = {text}"
        ckgen.formula("odd_names", dict.fromkeys(inputs, "all"), {"y": "f32"}, body, defaults)
    else:
        ckgen.functor("odd_names", inputs, text, defaults | {"layout": 1.0})
    tensors = np.ones((2, 4), "f"), np.ones((1, 4), "e")
    problem = ckgen.problem("odd_names", *tensors, **dict.fromkeys(params, 2.0))
    record(problem, tmp_path / "list.yaml")
    (workload,) = read_workloads(tmp_path / "list.yaml")
    assert workload.problem.tensors == problem.tensors
