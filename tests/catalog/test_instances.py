import re
import time
from collections import Counter
from pathlib import Path

import pytest

from ckgen.errors import InputError
from ckgen.operators import functors
from ckgen.operators.table import DEFINITIONS
from ckgen.selection.listings import read_instances

ROOT = Path(__file__).parents[2]
SEED = ROOT / "tests/data/seed-instances.yaml"
SOFTMAX = "op: softmax, kernel: sweep, dtypes: f16"


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defined = set(functors.DEFINED)

    def load(content, op=None):
        Path("f.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_instances("f.yaml", op)

    yield load
    for name in set(functors.DEFINED) - defined:
        del functors.DEFINED[name]


def entries(*bodies):
    return "instances:\n" + "".join(f"  - {{{body}}}\n" for body in bodies)


def errors(load, content):
    with pytest.raises(InputError) as caught:
        load(content)
    return str(caught.value).splitlines()


def test_a_where_that_multiplies_huge_powers_is_refused_at_its_first_tile(load):
    where = " * ".join(["(2 ** 32) ** 64"] * 50)
    (message,) = errors(load, entries(f"{SOFTMAX}, params: {{BlockSize: [64, 128]}}, where: {where}"))
    assert message.endswith("a product is over the limit of 1024 bits")


def test_the_seed_file():
    catalog = read_instances(SEED)
    assert catalog.targets == ("gfx90a", "gfx942", "gfx1100")
    assert Counter(i.op for i in catalog.instances) == {
        "layernorm": 1, "groupnorm": 6, "softmax": 9, "batchnorm_infer": 2, "elementwise": 1
    }  # fmt: skip
    assert catalog.instances[-2].params["ThreadClusterArrangeOrder"] == (1, 0)


@pytest.mark.parametrize("op, count", [("softmax", 9), ("GroupNorm", 6), ("add", 1), ("rmsnorm", 0)])
def test_one_operator(op, count):
    assert len(read_instances(SEED, op).instances) == count


FORMS = {
    "mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.encode("utf-16"),
    "quoted": lambda text: re.sub(r"\b\d+\b", r'"\g<0>"', text),
    "upper": lambda text: text.upper().replace(" AND ", " and "),
    "lower": str.lower,
    "fp16": lambda text: text.replace("f16", "fp16").replace("f32", "float32"),
    "half": lambda text: text.replace("f16", "half").replace("f32", "float"),
    "comments": lambda text: text.replace("\n", "  # note\n"),
    "scalars": lambda text: re.sub(r"\[(f16|f32|1)\]", r"\1", text),
    "merge": lambda text: text.replace(
        "- op: softmax\n    kernel: sweep", "- <<: {op: softmax, kernel: sweep}"
    ),
    "ck": lambda text: text.replace("MPerBlock", "M0PerBlock").replace(
        "InScalarPerVector", "InScalarPerVectorSeq"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_write_them(load, form):
    clean, written = read_instances(SEED), load(FORMS[form](SEED.read_text()))
    assert (written.instances, written.targets) == (clean.instances, clean.targets)


def test_lists_multiply_out_and_repeats_are_kept_once(load):
    body = "op: [layernorm, rmsnorm], kernel: sweep, dtypes: [f16, f32], epilogue: [null, pass_through, relu]"
    instances = load(entries(body, body)).instances
    assert len(instances) == 8
    assert {i.epilogue for i in instances} == {None, "relu"}
    reductions = load(entries("op: reduce, functor: [sum, max], kernel: sweep, dtypes: f16")).instances
    assert [i.functor for i in reductions] == ["sum", "max"]


@pytest.mark.parametrize(
    "given, values", [("[1, 2]", [(1, 2)]), ("[[1, 2], [2, 2]]", [(1, 2), (2, 2)]), ("2", [(2, 2)])]
)
def test_a_flat_list_is_one_value_of_a_list_valued_parameter(load, given, values):
    catalog = load(entries(f"op: add, kernel: tile, dtypes: f16, params: {{InScalarPerVector: {given}}}"))
    assert [i.params["InScalarPerVector"] for i in catalog.instances] == values


def test_only_what_where_lets_through_counts_as_dropped(load):
    body = SOFTMAX + ", params: {KThreadSliceSize: [1, 2, 4], InSrcVectorSize: [2, 4]}"
    assert load(entries(body)).dropped == 3
    catalog = load(entries(body + ", where: xsrcvectorsize * bytes == 4 and BlockSize == 256"))
    assert (len(catalog.instances), catalog.dropped) == (2, 1)


def test_an_inferred_value_out_of_range_is_dropped(load):
    params = "params: {MThreadClusterSize: [1, 8], KThreadClusterSize: 256}, where: BlockSize > 0"
    catalog = load(entries(f"{SOFTMAX}, {params}"))
    assert (len(catalog.instances), catalog.dropped) == (1, 1)


@pytest.mark.parametrize(
    "body, cause",
    [
        ("op: softmx, kernel: sweep, dtypes: f16", 'did you mean "softmax"'),
        ("op: softmax, kernel: swep, dtypes: f16", 'did you mean "sweep"'),
        ("op: softmax, kernel: sweep", 'needs "dtypes"'),
        ("op: softmax, kernel: sweep, dtypes: []", "dtypes is an empty list"),
        ("op: softmax, kernel: sweep, dtypes: [{x: f16, z: f32}]", "unknown role of softmax"),
        ("op: elementwise, kernel: map, dtypes: f16", "needs a functor"),
        ("op: add, functor: relu, kernel: map, dtypes: f16", "is a functor already"),
        (SOFTMAX + ", epilogue: relu", "takes no epilogue"),
        (SOFTMAX + ", params: {BlokSize: 64}", 'did you mean "BlockSize"'),
        (SOFTMAX + ", params: {BlockSize: []}", "BlockSize is an empty list"),
        (SOFTMAX + ", params: {BlockSize: }", "BlockSize must be"),
        (SOFTMAX + ", params: {BlockSize: [64, 2048]}", "at most 1024"),
        (SOFTMAX + ", params: {InSrcVectorSize: 1, XSrcVectorSize: 1}", "duplicate parameter"),
        (SOFTMAX + ", params: {InSrcVectorSize: [3, 5]}", "no instance: InSrcVectorSize (3) must be a power"),
        (SOFTMAX + ", where: BlockSize < 0", "no combination satisfies"),
        (SOFTMAX + ", where: 1 or BlokSize", "column 6 of '1 or BlokSize': unknown name \"BlokSize\""),
        (SOFTMAX + ", where: BlockSize // 0", "has no value"),
        (SOFTMAX + ", columns: [BlockSize]", 'both "columns" and "rows"'),
        (SOFTMAX + ", columns: [BlockSize], rows: [[64, 1]]", "2 value(s) for 1 columns"),
        (SOFTMAX + ", columns: [BlockSize], rows: [null]", "a row must be"),
    ],
)
def test_a_mistake_is_one_error(load, body, cause):
    (error,) = errors(load, entries(body))
    assert error.startswith("f.yaml:2: ") and cause in error


def test_all_errors_come_at_once_with_their_lines(load):
    found = errors(
        load,
        """targets: [gfx942, vega]
instances:
  - op: softmax
    kernel: sweep
    dtypes: [f16, f61]
    columns: [BlockSize, MThreadClusterSize, KThreadClusterSize]
    rows:
      - [256, 8, 32]
      - [256, 8, 64]
      - [256, 8, many]
  - op: layernorm
    kernel: sweep
    kernel: split
    dtypes: f16
    param: {}
templates: nowhere
""",
    )
    assert [int(error.split(":")[1]) for error in found] == [1, 5, 9, 10, 13, 15, 16]
    assert "(8) x KThreadClusterSize (64) must equal BlockSize (256)" in found[2]


@pytest.mark.parametrize(
    "content, cause",
    [("version: 4\ninstances: []", "newer"), ("- 1", "mapping"), ("version: 1", "instances")],
)
def test_a_file_of_another_kind(load, content, cause):
    (error,) = errors(load, content)
    assert cause in error


def numbers(count):
    return list(range(1, count + 1))


@pytest.mark.parametrize(
    "content",
    [
        entries(f"{SOFTMAX}, params: {{BlockSize: {numbers(999)}, KThreadClusterSize: {numbers(999)}}}"),
        entries(*[f"{SOFTMAX}, params: {{BlockSize: {numbers(99)}, KThreadClusterSize: {numbers(99)}}}"] * 9),
        entries(
            f"op: {['layernorm'] * 999}, kernel: sweep, dtypes: {['f16'] * 99}, epilogue: {['relu'] * 99}"
        ),
        entries(f"{SOFTMAX}, where: {'1 + ' * 999}1"),
    ],
    ids=["product", "list", "names", "expression"],
)
def test_limits_are_refused_before_expanding(load, content):
    start = time.process_time()
    assert re.search("limit of|may have 2000", errors(load, content)[0])
    assert time.process_time() - start < 2


def test_functors(load):
    catalog = load(
        """functors:
  gate: {inputs: [a, b], expr: "a * sigmoid(slope * a) * b", params: {slope: 1e-1}}
  cube: {inputs: x, expr: x * x * x, derivative: 3 * x * x}
"""
        + entries(
            "op: gate, kernel: map, dtypes: f16",
            "op: groupnorm_backward, kernel: sweep, dtypes: f16, epilogue: cube",
        )
    )
    assert catalog.functors[0].params == (("slope", 0.1),)
    assert [(i.functor, i.epilogue) for i in catalog.instances] == [("gate", None), (None, "cube")]


def test_folders_are_relative_to_the_file(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/op.py").write_text(
        "from dataclasses import replace\n"
        "from ckgen.operators.table import find_operator, register_operator\n"
        "register_operator(replace(find_operator('softmax'), name='my_softmax'))\n"
    )
    path = tmp_path / "f.yaml"
    path.write_text(
        "operators: mine\ntemplates: [mine]\n" + entries("op: my_softmax, kernel: row, dtypes: f16")
    )
    try:
        catalog = read_instances(path)
    finally:
        del DEFINITIONS["my_softmax"]
    assert catalog.plugins == catalog.instances[0].templates == (tmp_path.resolve() / "mine",)


@pytest.mark.parametrize(
    "text", ["open('made', 'w')", "{{ 7 * 7 }}", "x; } int y() {", "../made", "x\n#error"]
)
@pytest.mark.parametrize(
    "place",
    [
        "targets: [@]\ninstances: []",
        "functors: {@: {inputs: x, expr: x}}\ninstances: []",
        "functors: {f: {inputs: @, expr: '1'}}\ninstances: []",
        "functors: {f: {inputs: x, expr: @}}\ninstances: []",
        "functors: {f: {inputs: x, expr: x, derivative: @}}\ninstances: []",
        "functors: {f: {inputs: x, expr: x, params: {@: 1}}}\ninstances: []",
        "functors: {f: {inputs: x, expr: x, params: {p: @}}}\ninstances: []",
        entries("op: @, kernel: map, dtypes: f16"),
        entries("op: add, kernel: @, dtypes: f16"),
        entries("op: add, kernel: map, dtypes: {x: f16, @: f16}"),
        entries("op: elementwise, kernel: map, dtypes: f16, functor: @"),
        entries("op: layernorm, kernel: row, dtypes: f16, epilogue: @"),
        entries(SOFTMAX + ", params: {BlockSize: @}"),
        entries(SOFTMAX + ", where: @"),
    ],
)
def test_code_is_refused_in_every_place(load, place, text):
    found = errors(load, place.replace("@", '"' + text.replace("\n", "\\n") + '"'))
    assert len(found) == 1 and "not valid YAML" not in found[0]
    assert [path.name for path in Path().iterdir()] == ["f.yaml"]


def test_composable_kernels_tables():
    catalog = read_instances(ROOT / "examples/composable_kernel.yaml")
    counts = Counter(
        (i.op, i.functor or i.epilogue, i.kernel, next(iter(i.dtypes.values()))) for i in catalog.instances
    )
    expected = {
        **{(op, None, "sweep"): {"f16": 18 + 1, "f32": 19 + 1} for op in ("layernorm", "groupnorm")},
        **{(op, None, "split"): {"f16": 18, "f32": 19} for op in ("layernorm", "groupnorm")},
        ("groupnorm", "swish", "sweep"): {"f16": 19 + 1},
        ("groupnorm", "swish", "split"): {"f16": 19},
        ("softmax", None, "sweep"): {"f16": 12, "f32": 12},
        ("batchnorm_infer", None, "tile"): {"f16": 14, "bf16": 14, "f32": 14, "f64": 9},
        ("elementwise", "scale", "tile"): {"f16": 36, "f32": 36 + 36},
        ("elementwise", "pass_through", "tile"): {"f16": 6, "f32": 6},
    }
    assert counts == {(*key, dtype): count for key, sets in expected.items() for dtype, count in sets.items()}
