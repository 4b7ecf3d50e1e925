"""What version 3 of instances.yaml adds: named values, defaults, and entries that are problems."""

import pytest

import ckgen
from ckgen.catalog.workloads import problem_of
from ckgen.extend import read_instances
from ckgen.selection.registry import shipped_registry

SHIPPED = "version: 3\ninclude: shipped_tiles\ninstances:\n"


@pytest.fixture
def write(tmp_path):
    def written(text):
        (tmp_path / "f.yaml").write_text(text)
        return tmp_path / "f.yaml"

    return written


def names(path, target="sm_90"):
    return [instance.name for instance in ckgen.Registry.from_yaml(path, target).instances()]


def test_names_defaults_and_common_parameters(write):
    text = """
version: 3
define: {wide: 512, half: 4 + 4, halves: half // bytes, is_small: VectorsPerThread < 4}
defaults: {IndexBits: 32}
tiles:
  mine:
    - kernel: row
      params: {BlockSize: wide, VectorSize: halves}
      columns: [VectorsPerThread]
      rows: [1, 2, 8]
    - {kernel: sweep, params: {IndexBits: 64}}
instances:
  - {op: softmax, dtypes: f16, tiles: mine, where: is_small}
  - {op: softmax, dtypes: f32, kernel: row, params: {BlockSize: wide}}
"""
    tiles = ["row_f16_b512_v4_u1_i32", "row_f16_b512_v4_u2_i32", "sweep_f16", "row_f32_b512"]
    assert names(write(text)) == [f"softmax_{tile}" for tile in tiles]


def test_for_builds_what_is_chosen_and_like_all_that_can_be(write):
    row = {"op": "rmsnorm", "dtype": "f32", "shape": [64, 512], "residual": True}
    entry = SHIPPED + "- {op: rmsnorm, dtypes: f32, KEY: {shape: [64, 512], residual: true}}"
    generic, chosen = names(write(entry.replace("KEY", "for")))
    assert "sweep" in generic and chosen == shipped_registry("sm_90").select(problem_of(row)).name
    alike = names(write(entry.replace("KEY", "like")))
    others = (
        problem_of(row | {"shape": [rows, length]}) for rows in (1, 9999) for length in (8, 4096, 2**17)
    )
    assert {generic, *(shipped_registry("sm_90").select(other).name for other in others)} <= set(alike)
    assert not any("_e1" in name or "column" in name for name in alike)
    either = {instance.name for instance in read_instances(write(entry.replace("KEY", "like"))).instances}
    assert either == {*alike, *names(write(entry.replace("KEY", "like")), "gfx942")}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("version: 2\ndefine: {a: 1}\ninstances: []", '2: "define" needs "version: 3"'),
        ("version: 3\ndefine: {bytes: 1}\ninstances: []", '2: "bytes" has a meaning already'),
        ("version: 3\ndefine: {a: 1 +}\ninstances: []", "f.yaml:2"),
        ("version: 3\ndefaults: {IndexBit: 32}\ninstances: []", '2: .*did you mean "IndexBits"'),
        (SHIPPED + "- {op: softmax, dtypes: f32, like: {shap: [4]}}", '4: .*did you mean "shape"'),
        (SHIPPED + "- {op: softmax, dtypes: f32, tiles: rows, for: {shape: [4]}}", '4: unknown key "tiles"'),
        (
            "version: 3\ninstances: {op: softmax, dtypes: f32, for: {shape: [4]}}",
            "no tile of its sets serves",
        ),
        (
            SHIPPED
            + "- {op: add, dtypes: f32, kernel: map, params: {MinBlocks: 1}, columns: MinBlocks, rows: 2}",
            "MinBlocks is given in both",
        ),
    ],
)
def test_a_mistake_is_named(write, text, words):
    with pytest.raises(ckgen.CkgenError, match=words):
        names(write(text))
