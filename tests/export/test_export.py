"""Exports for the CPU back end: their results, refusals, names and files."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest

import ckgen
from ckgen.catalog.workloads import problem_of, row_of
from ckgen.checks.case import Case
from ckgen.errors import InputError
from ckgen.export import export
from ckgen.export.functions import name_of, opening_of
from ckgen.tensors.dtypes import numpy_dtype
from ckgen.timing.training import training_problems
from tests.export import exported as c
from tests.export.rows import with_rows

SOFTMAX = {"op": "softmax", "dtype": "f64", "shape": [4, 300], "alpha": 2.0}
ROWS = [
    SOFTMAX,
    {"op": "layernorm_backward", "dtype": "f32", "shape": [8, 40]},
    {"op": "export_probe", "dtype": "f16", "shape": [5, 12], "open_rows": False, "double": 3.0},
]


@pytest.fixture(scope="module")
def registry():
    ckgen.functor("export_probe", ["int", "rows"], ["int * double", "int - rows"], {"double": 1.0})
    instances = [
        ckgen.instance("softmax", "split", "f64", BlockSize=64),
        ckgen.instance("layernorm_backward", "sweep", "f32", BlockSize=64),
        ckgen.instance("weight_gradient", "sweep", "f32", BlockSize=64),
        ckgen.instance("export_probe", "map", "f16", BlockSize=64),
    ]
    return ckgen.Registry.from_instances(instances, "cpu-wave64")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exported")


@pytest.fixture(scope="module")
def exported(registry, folder):
    return c.Exported(ROWS, registry, folder)


def run(exported, index, count):
    """The case, and what the C function wrote for it."""
    function, listed = exported.functions[index], exported.workloads[index]
    case = Case(problem_of(with_rows(listed, count)))
    problem = case.problem
    arrays = {name: np.full(s.shape, np.nan, numpy_dtype(s.dtype)) for name, s in problem.tensors.items()}
    for name, array in case.arrays.items():
        arrays[name][...] = array
    workspace = np.empty(exported.workspace_size(function, count), np.uint8)
    pointers = [array.ctypes.data if array.size else 0 for array in arrays.values()]
    scalars = problem.scalars.values()
    status = exported.call(function, count, pointers, scalars, workspace.ctypes.data, workspace.size)
    assert status == c.OK, exported.error
    return case, arrays


@pytest.mark.parametrize(("index", "count"), [*((i, n) for i in (0, 1) for n in (0, 1, 2, 3, 8, 37)), (2, 5)])
def test_results_are_right_and_are_pythons(exported, registry, index, count):
    case, arrays = run(exported, index, count)
    assert case.first_wrong(arrays) is None
    problem = case.problem
    out = [np.empty_like(arrays[operand.name]) for operand in problem.outputs]
    registry.plan(problem)(*(arrays.get(operand.name) for operand in problem.operator.inputs), out=out)
    assert [array.tobytes() for array in out] == [arrays[o.name].tobytes() for o in problem.outputs]


def test_threads_may_call_at_once(exported):
    with ThreadPoolExecutor(4) as pool:
        for case, arrays in pool.map(lambda count: run(exported, count % 2, count), range(2, 14)):
            assert case.first_wrong(arrays) is None


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"rows": -1}, c.UNSUPPORTED_SIZE, "cannot run -1 rows"),
        ({"rows": 2**63 - 1}, c.UNSUPPORTED_SIZE, "must be from 0 to"),
        ({"x": None}, c.NULL_POINTER, "x is null"),
        ({"y": 8}, c.MISALIGNED, "y is not aligned to 16 bytes"),
        ({"workspace": None}, c.NULL_POINTER, "workspace is null"),
        ({"workspace": 8}, c.MISALIGNED, "workspace is not aligned"),
        ({"short": 1}, c.WORKSPACE_TOO_SMALL, "workspace must hold"),
        ({"y": 16 - 16000}, c.OVERLAP, "y overlaps x"),
        ({"workspace": 9584 - 16000}, c.OVERLAP, "workspace overlaps y"),
    ],
)
def test_a_refused_call_says_why_and_writes_nothing(exported, change, status, words):
    function, memory = exported.functions[0], np.zeros((3, 2000))
    x, y, workspace = (
        0 if (offset := change.get(name, 0)) is None else part.ctypes.data + offset
        for name, part in zip(("x", "y", "workspace"), memory, strict=True)
    )
    size = exported.workspace_size(function, 4) - change.get("short", 0)
    assert exported.call(function, change.get("rows", 4), (x, y), (1, 0), workspace, size) == status
    assert words in exported.error
    assert getattr(c, exported.library.k_status_name(status).decode().removeprefix("K_")) == status
    assert not memory.any()


@pytest.mark.parametrize("x_strides", [(12, 1), (-12, 1), (12, -2), (3, 1), (0, 1)])
def test_exactly_the_tensors_that_share_a_byte_are_refused(registry, tmp_path, x_strides):
    operands = {"x": {"alignment": 8}, "y": {"alignment": 8, "strides": [12, 1]}}
    row = {"op": "softmax", "dtype": "f64", "shape": [4, 3], "strides": [*x_strides], "operands": operands}
    exported = c.Exported([row], registry, tmp_path)
    (function,) = exported.functions
    memory, workspace = np.zeros(400), np.empty(1 << 16, np.uint8)
    for rows, shift in product((1, 2, 5), range(-120, 120)):
        x, y = (
            np.lib.stride_tricks.as_strided(memory[start:], (rows, 3), np.multiply(strides, 8))
            for start, strides in ((200, x_strides), (200 + shift, (12, 1)))
        )
        is_same_view = not shift and x.strides[rows == 1 :] == y.strides[rows == 1 :]
        pointers = x.ctypes.data, y.ctypes.data
        status = exported.call(function, rows, pointers, (1, 0), workspace.ctypes.data, workspace.size)
        assert status == (c.OVERLAP if np.shares_memory(x, y) and not is_same_view else c.OK), (rows, shift)


def test_the_source_is_also_cpp_and_the_header_is_plain_c(exported, folder):
    subprocess.run(["c++", "-x", "c++", "-std=c++11", *c.STRICT, "-fsyntax-only", folder / "k.c"], check=True)
    subprocess.run(["cc", "-x", "c", "-std=c89", *c.STRICT, "-fsyntax-only", folder / "k.h"], check=True)


@pytest.mark.parametrize(
    ("more", "name"),
    [
        ({}, "groupnorm_f16_2x8x4x4_groups_2"),
        ({"eps": 0.1, "set": '*/ "'}, "groupnorm_f16_2x8x4x4_groups_2"),
        ({"open_rows": True}, "groupnorm_f16_nx8x4x4_groups_2"),
        ({"layout": "nhwc", "epilogue": "swish"}, "groupnorm_f16_2x8x4x4_swish_groups_2_nhwc"),
        ({"save_stats": True, "beta": False}, "groupnorm_f16_2x8x4x4_no_beta_groups_2_save_stats"),
        ({"channel_dim": -1}, "groupnorm_f16_2x8x4x4_channel_dim_m1_groups_2"),
    ],
)
def test_names(more, name):
    row = {"op": "groupnorm", "dtype": "f16", "shape": [2, 8, 4, 4], "groups": 2} | more
    workload = c.workload(row)
    assert name_of(workload, opening_of(workload) if "open_rows" in more else None) == name


def test_rows_that_differ_in_scalars_or_the_open_length_share_a_function(registry, tmp_path):
    workloads = [c.workload(SOFTMAX | more) for more in ({}, {"alpha": 3.0}, {"shape": [1, 300]})]
    assert [f.name for f in export(workloads, registry, tmp_path, open_rows=True)] == ["softmax_f64_nx300"]
    assert len(export(workloads, registry, tmp_path)) == 2


@pytest.mark.parametrize(
    ("rows", "name", "words"),
    [
        ([], "k", "no workload"),
        ([SOFTMAX], "../k", "must be a letter"),
        ([SOFTMAX | {"dtype": "f16"}], "k", "softmax f16 4x300.*no instance"),
        (
            [SOFTMAX | {"open_rows": True, "operands": {"y": {"strides": [1, 8]}}}],
            "k",
            "cannot be left open.*overlap",
        ),
    ],
)
def test_what_cannot_be_exported_writes_nothing(registry, tmp_path, rows, name, words):
    with pytest.raises(ckgen.CkgenError, match=words):
        export(map(c.workload, rows), registry, tmp_path / "out", name, open_rows=True)
    assert not list(tmp_path.iterdir())


def test_a_users_file_is_not_replaced(registry, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text("project(mine)")
    with pytest.raises(InputError, match="CMakeLists.txt was not written by"):
        export([c.workload(SOFTMAX)], registry, tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["project(mine)"]


def test_a_row_recorded_at_one_token_opens_as_the_plan_does(tmp_path):
    ckgen.formula("weighted", {"x": "all", "w": "all"}, {"y": "x"}, "y = sum(x * w)")
    row = {"op": "weighted", "dtype": "f32", "shape": [1, 8, 64], "dims": [1], "export_as": "mix"}
    row["operands"] = {"w": {"shape": [1, 8, 1]}}
    exported = c.Exported([row], ckgen.Registry.from_yaml(target="cpu-wave64"), tmp_path)
    x, w, y = (np.random.default_rng(0).random(shape, "f") for shape in ((4, 8, 64), (4, 8, 1), (4, 64)))
    pointers = [array.ctypes.data for array in (x, w, y)]
    assert exported.call(exported.functions[0], 4, pointers, (), 0, 0) == c.OK, exported.error
    np.testing.assert_allclose(y, (x * w).sum(1), rtol=1e-5)
    header = (tmp_path / "k.h").read_text()
    assert "k_mix(\n    int64_t rows, const void* in_x, const void* in_w, void* out_y" in header


def test_column_major_scales_follow_the_rows(tmp_path):
    row = {"op": "quantize", "dtype": "f32", "shape": [6, 64], "group": 32}
    row["operands"] = {"scale": {"strides": [1, 6]}}
    exported = c.Exported([row], ckgen.Registry.from_yaml(target="cpu-wave64"), tmp_path)
    x = np.random.default_rng(0).random((9, 64), "f")
    expected = ckgen.quantize(x, group=32)
    outputs = np.empty_like(expected[0]), np.empty_like(expected[1], order="F")
    pointers = [array.ctypes.data for array in (x, *outputs)]
    scalars = exported.functions[0].scalars.values()
    assert exported.call(exported.functions[0], 9, pointers, scalars, 0, 0) == c.OK, exported.error
    np.testing.assert_array_equal(outputs[1], expected[1])


def test_a_row_that_cannot_be_open_does_not_stop_the_others(registry, tmp_path):
    padded = SOFTMAX | {"operands": {"y": {"strides": [1, 8]}}}
    with pytest.warns(UserWarning, match="exported as it is.*overlap"):
        functions = export(map(c.workload, (padded, SOFTMAX)), registry, tmp_path, open_rows=True)
    assert [bool(function.most_rows) for function in functions] == [False, True]


def test_a_formula_and_its_gradient_in_several_parts(tmp_path, forget_definitions):
    body = "c = x * w - mean(x * w); y = c / (mean(abs(c)) + eps)"
    ckgen.formula("in_parts", {"x": "all", "w": "all"}, {"y": "x"}, body, {"eps": 0.1})
    specs = (ckgen.TensorSpec(shape, "f32") for shape in ((40, 400, 64), (400, 1)))
    problems = training_problems(ckgen.problem("in_parts", *specs, dims=(0, 1)))
    registry = ckgen.Registry.from_yaml(target="cpu-wave64")
    assert all(len(registry.plan(problem).tasks) > 1 for problem in problems)
    exported = c.Exported(list(map(row_of, problems)), registry, tmp_path)
    for index, count in product(range(2), (1, 40, 53)):
        case, results = run(exported, index, count)
        assert case.first_wrong(results) is None


def test_an_integer_parameter_a_seed_a_gather_and_a_scatter(tmp_path, forget_definitions):
    inputs = {"t": "table", "i": "kept", "seed": "kept"}
    ckgen.formula(
        "moved",
        inputs,
        {"y": "t"},
        "y[i] = t[(i + n) % 9] * gain * random(seed)",
        {"n": {"i64": 0}, "gain": 1},
    )
    operands = {"i": {"shape": [5], "dtype": "i32"}}
    row = {"op": "moved", "dtype": "f32", "shape": [9, 16], "operands": operands, "n": 2**40 + 1, "gain": 0.5}
    library = c.Exported([row], ckgen.Registry.from_yaml(target="cpu-wave64"), tmp_path)
    case = Case(library.workloads[0].problem)
    arrays = {name: array.copy() for name, array in case.arrays.items()}
    pointers = [array.ctypes.data for array in arrays.values()]
    assert library.call(library.functions[0], 5, pointers, case.problem.scalars.values(), 0, 0) == c.OK
    assert case.first_wrong(arrays) is None and (arrays["y"] != case.arrays["y"]).any()


@pytest.mark.parametrize(
    "row",
    [
        {"op": "moe_sort", "dtype": "i32", "shape": [5, 3], "experts": 6, "block": 4},
        {"op": "image_to_column", "shape": [5, 8, 4, 4], "window": 3, "padding": 1},
        {"op": "quantize", "shape": [5, 64], "group": 32, "scale_layout": "128x4"},
    ],
    ids=lambda row: row["op"],
)
def test_an_output_with_no_axis_for_the_rows(row, tmp_path):
    library = c.Exported([{"dtype": "f32"} | row], ckgen.Registry.from_yaml(target="cpu-wave64"), tmp_path)
    for count in 1, 2, 200:
        case, arrays = run(library, 0, count)
        assert case.first_wrong(arrays) is None
