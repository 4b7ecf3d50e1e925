"""Format 2 of instances.yaml: tile sets, entries that name them, and includes."""

from pathlib import Path

import pytest

import ckgen
from ckgen import Registry, TensorSpec
from ckgen.catalog.tuning import save_entry
from ckgen.catalog.workloads import problem_of
from ckgen.errors import InputError
from ckgen.kernels.names import parse_name
from ckgen.selection.listings import read_instances

FIXTURE = Path(__file__).parents[1] / "data/format-2/instances.yaml"


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="f.yaml"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(f"version: 2\n{text}\n")
        return name

    return write


def candidates(path, op, dtype="f16", **more):
    problem = problem_of({"op": op, "dtype": dtype, "shape": [4, 64], **more})
    return [instance.name for instance in Registry.from_yaml(path, "sm_90").candidates(problem)]


def errors(path):
    with pytest.raises(InputError) as caught:
        Registry.from_yaml(path, "sm_90")
    return str(caught.value).splitlines()


def test_the_fixture_lists_what_it_listed():
    assert [instance.name for instance in read_instances(FIXTURE).instances] == [
        "softmax_sweep_f16_ks2",
        "softmax_row_f16_v4",
        "softmax_row_f16_b512_v4",
        "layernorm_sweep_f32_ks2",
        "layernorm_row_f32_v2",
        "elementwise_add_map_f32",
    ]


def test_a_set_serves_every_operator_that_its_kernel_runs(write):
    path = write("tiles: {a: [{kernel: row, params: {BlockSize: 64}}, {kernel: map}]}")
    assert candidates(path, "layernorm", "bf16", epilogue="gelu") == ["layernorm_gelu_row_bf16_b64"]
    assert candidates(path, "reduce", name="max", indices=True) == ["reduce_max_row_f16_indicesi64_b64"]
    assert candidates(path, "tanh", "f64") == ["elementwise_tanh_map_f64"]
    assert Registry.from_yaml(path, "sm_90").instances() == []


VENDORS = """
tiles:
  a:
    - {kernel: row, vendor: AMD, params: {BlockSize: 64}}
    - {kernel: row, vendor: nvidia, params: {BlockSize: 128}}
instances:
  - {op: softmax, dtypes: [f16, f32], tiles: a}
  - {op: softmax, dtypes: f32, kernel: row, params: {BlockSize: 64}}
"""


@pytest.mark.parametrize(
    ("target", "served", "listed"),
    [
        ("gfx1100", ["b64"], ["f16_b64", "f32_b64"]),
        ("sm_90", ["b128"], ["f16_b128", "f32_b64", "f32_b128"]),
        ("cpu-wave32", ["b64", "b128"], ["f16_b64", "f16_b128", "f32_b64", "f32_b128"]),
    ],
)
def test_a_vendors_tiles_serve_its_targets_and_the_cpu(target, served, listed, write):
    registry = Registry.from_yaml(write(VENDORS), target)
    problem = problem_of({"op": "softmax", "dtype": "bf16", "shape": [4, 64]})
    assert [i.name.removeprefix("softmax_row_bf16_") for i in registry.candidates(problem)] == served
    assert [i.name.removeprefix("softmax_row_") for i in registry.instances()] == listed
    for name in ("softmax_row_bf16_b64", "softmax_row_bf16_b128"):  # A name serves on any target.
        assert registry.plan(problem, name).instance.name == name


def test_an_unknown_vendor(write):
    assert "intel" in errors(write("tiles: {a: {kernel: row, vendor: intel}}"))[0]


def test_listed_instances_come_first_and_lend_their_tiles_only_where_no_set_serves(write):
    path = write(
        "tiles: {a: {kernel: row, where: bytes == 2}}\n"
        "instances: [{op: softmax, kernel: sweep, dtypes: f16, params: {BlockSize: 64}}]"
    )
    assert candidates(path, "softmax") == ["softmax_sweep_f16_b64", "softmax_row_f16"]
    assert candidates(path, "softmax", "bf16") == ["softmax_row_bf16"]
    assert candidates(path, "softmax", "f32") == ["softmax_sweep_f32_b64"]


@pytest.mark.parametrize(
    "where, served",
    [
        ("weights == 2", {"layernorm"}),
        ("weight_sums", {"rmsnorm_backward"}),
        ("held_bytes > bytes", {"rmsnorm_backward"}),
        ("not writes_elements and state_bytes < 64", {"reduce"}),
        ("WeightsPerVector", {"layernorm", "rmsnorm_backward"}),
        ("has_epilogue", set()),
    ],
)
def test_where_reads_the_class_of_an_operator(write, where, served):
    path = write(f"tiles: {{a: {{kernel: row, where: {where}}}}}")
    rows = {"layernorm": {}, "softmax": {}, "rmsnorm_backward": {}, "reduce": {"name": "sum"}}
    assert {op for op, more in rows.items() if candidates(path, op, **more)} == served


def test_a_parameter_that_an_operator_lacks_is_left_out(write):
    path = write(
        "tiles: {a: [{kernel: column, params: {WeightsPerVector: [1, 2]}},"
        " {kernel: sweep, params: {InSrcVectorSize: 2, GammaSrcVectorSize: 1}}]}"
    )
    assert candidates(path, "softmax") == ["softmax_column_f16", "softmax_sweep_f16_v2"]
    assert candidates(path, "rmsnorm") == [
        "rmsnorm_column_f16_k1",
        "rmsnorm_column_f16_k2",
        "rmsnorm_sweep_f16_v2_gamma1",
    ]


def test_a_value_may_be_an_expression(write):
    path = write(
        "tiles: {a: {kernel: map, params: {ScalarPerVector: 4 // bytes, MPerThread: 2 * ScalarPerVector}}}"
    )
    assert candidates(path, "add") == ["elementwise_add_map_f16_v2_m4"]
    assert candidates(path, "add", "f32") == ["elementwise_add_map_f32_v1_m2"]
    assert candidates(path, "add", "f64") == []


SET = "tiles: {a: {kernel: row}}\n"


@pytest.mark.parametrize(
    "text, cause",
    [
        ("tiles: {a: {kernel: rov}}", 'did you mean "row"'),
        ("tiles: {a: {params: {}}}", 'needs "kernel"'),
        ("tiles: {a: []}", "is empty"),
        ("tiles: {a: {kernel: row, op: softmax}}", 'unknown key "op"'),
        ("tiles: {a: {kernel: row, params: {WeightPerVector: 1}}}", 'did you mean "WeightsPerVector"'),
        ("tiles: {a: {kernel: row, params: {BlockSize: 2048}}}", "at most 1024"),
        ("tiles: {a: {kernel: row, params: {VectorSize: 8 // byts}}}", 'did you mean "bytes"'),
        ("tiles: {a: {kernel: row, columns: [BlockSize], rows: [64, 100]}}", "multiple of 64"),
        ("tiles: {a: {kernel: row, where: weight}}", 'did you mean "weights"'),
        (f"tiles: {{a: {{kernel: row, params: {{MaxSplits: {[*range(1, 1002)]}}}}}}}", "limit of 1000"),
        (SET + "instances: [{op: softmax, dtypes: f16, tiles: aa}]", 'did you mean "a"'),
        (SET + "instances: [{op: softmax, dtypes: f16, tiles: a, kernel: row}]", 'either "tiles"'),
        (SET + "instances: [{op: add, dtypes: f16, tiles: a}]", "no tile of its sets serves elementwise"),
        ("include: [nowhere.yaml]", "nowhere.yaml: it is not a file"),
        ("include: f.yaml", "cycle: f.yaml -> f.yaml"),
        ("include: shipped\ntiles: {generic: {kernel: row}}", 'tile set "generic" is defined in both'),
    ],
)
def test_a_mistake_is_one_error_with_its_line(write, text, cause):
    (error,) = errors(write(text))
    assert error.startswith(f"f.yaml:{2 + text.count(chr(10))}: ") and cause in error


def test_format_1_has_no_sets():
    Path("f.yaml").write_text(SET)
    assert errors("f.yaml") == ['f.yaml:1: "tiles" needs "version: 2"']


def test_includes_are_relative_and_each_file_counts_once(write):
    write(SET + "targets: sm_90\ninstances: [{op: softmax, dtypes: f16, tiles: a}]", "lib/base.yaml")
    write("include: base.yaml", "lib/left.yaml")
    path = write("include: [lib/left.yaml, lib/base.yaml]\ninstances: [{op: rmsnorm, dtypes: f16, tiles: a}]")
    catalog = read_instances(path)
    assert [instance.name for instance in catalog.instances] == ["softmax_row_f16", "rmsnorm_row_f16"]
    assert catalog.targets == ("sm_90",) and len(catalog.tiles) == 1


def test_the_shipped_tiles_may_come_without_their_instances(write):
    catalog = read_instances(write("include: shipped_tiles"))
    assert catalog.instances == () and catalog.tiles == read_instances(write("include: shipped"), "add").tiles


def test_a_mistake_in_an_included_file_names_that_file(write):
    write("\ninclude: ../f.yaml", "lib/base.yaml")
    (error,) = errors(write("include: lib/base.yaml"))
    assert error.endswith("lib/base.yaml:3: the includes form a cycle: f.yaml -> base.yaml -> f.yaml")


def test_two_files_may_not_define_one_functor_differently(write):
    write(SET + "functors: {clash: {inputs: x, expr: x + 1}}", "base.yaml")
    (error,) = errors(write("include: base.yaml\nfunctors: {clash: {inputs: x, expr: x + 2}}"))
    assert error.startswith('f.yaml:3: functor "clash" is defined in both')


def test_a_name_parses_back_whatever_its_functor_is_called():
    ckgen.functor("map_f16_row", ["p", "q"], "p * q")
    ckgen.functor("row_f16", "x", "x * x")
    for instance in (
        ckgen.instance("map_f16_row", "map", {"p": "f16", "q": "f32"}, InScalarPerVector=[8, 4]),
        ckgen.instance("layernorm", "row", {"x": "bf16", "compute": "f64"}, epilogue="row_f16", IndexBits=32),
    ):
        assert parse_name(instance.name) == instance


@pytest.mark.parametrize(
    "name",
    ["softmax_row_f16_b256", "softmax_row_f16_b100", "softmax_map_f16", "softmax_row_f16_", "softmax*", ""],
)
def test_what_is_not_a_name(name):
    assert parse_name(name) is None


def test_an_unlisted_name_serves_plans_and_tuning_only_where_there_are_sets(write):
    name = "softmax_row_f16_b192_u3"
    problem = ckgen.problem("softmax", TensorSpec((4, 64), "f16"))
    registry = Registry.from_yaml(write(SET), "gfx1100")
    assert registry.plan(problem, name).instance.name == name
    save_entry("tuning.yaml", registry.device_name or "a Radeon", "gfx1100", problem, name, 1.0)
    assert Registry.from_yaml("f.yaml", "gfx1100", tuning="tuning.yaml").select(problem).name == name
    Path("old.yaml").write_text("instances: [{op: softmax, kernel: row, dtypes: f16}]")
    with pytest.raises(InputError, match="has no instance"):
        Registry.from_yaml("old.yaml", "gfx1100").plan(problem, name)
