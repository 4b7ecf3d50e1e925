import json
import subprocess
from dataclasses import asdict, replace

import pytest

from ckgen.builder import codegen
from ckgen.builder.folder import build
from ckgen.builder.manifest import Build
from ckgen.builder.seals import recipe_key
from ckgen.errors import CkgenError, InputError
from ckgen.kernels import instances
from ckgen.operators import functors

CPU = "cpu-wave64"


def edit(folder, change):
    document = json.loads((folder / "manifest.json").read_text())
    change(document)
    (folder / "manifest.json").write_text(json.dumps(document))


def test_a_moved_build_needs_no_kernel_compiler_or_process(bench, monkeypatch):
    listed = bench.instances(1, 2) + bench.instances(3, op="layernorm", epilogue="relu")
    sources = list(map(codegen.source, listed))
    build(listed, [CPU], bench.out)
    moved = bench.out.rename(bench.root / "moved")
    before = bench.files(moved)
    monkeypatch.delattr(instances, "kernel_for")
    monkeypatch.delattr(subprocess, "Popen")
    built = Build.open(moved)
    loaded = built.instances(CPU)
    assert (built.targets, built.tuning) == ((CPU,), None)
    assert loaded == [replace(one, templates=()) for one in listed]
    assert [repr(asdict(one.recipe)) for one in loaded] == [repr(asdict(one.recipe)) for one in listed]
    assert loaded[0].recipe is loaded[1].recipe and built.code(loaded[0]) is built.code(loaded[2])
    assert [bench.run(built.code(one), one) for one in loaded] == [1, 2, 3]
    assert list(map(built.source, loaded)) == sources
    assert bench.files(moved) == before
    (moved / "tuning.yaml").touch()
    assert Build.open(moved).tuning == moved / "tuning.yaml"


def test_functors_come_back_unless_their_name_is_taken(bench):
    stored = functors.functor("built_leak", "x", "max(x, slope * x)", {"slope": 0.1})
    try:
        build(bench.instances(1, op="layernorm", epilogue="built_leak"), [CPU], bench.out)
        del functors.DEFINED["built_leak"]
        Build.open(bench.out)
        assert functors.DEFINED["built_leak"] == stored
        newer = functors.functor("built_leak", "x", "x")
        Build.open(bench.out)
        assert functors.DEFINED["built_leak"] == newer
    finally:
        functors.DEFINED.pop("built_leak", None)


def test_altered_or_missing_code_is_a_clear_error(bench):
    build(bench.instances(1), [CPU], bench.out)
    built = Build.open(bench.out)
    (path,) = bench.out.rglob("*.so")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(CkgenError, match=f"{path.name} fails its checksum"):
        built.code(*built.instances(CPU))
    path.unlink()
    with pytest.raises(CkgenError, match=f"{path.name} is missing"):
        built.code(*built.instances(CPU))
    with pytest.raises(InputError, match="built for cpu-wave64, not gfx942"):
        built.instances("gfx942")


def test_a_missing_damaged_or_newer_manifest_is_a_clear_error(bench):
    with pytest.raises(InputError, match="has no manifest.json"):
        Build.open(bench.out)
    build(bench.instances(1), [CPU], bench.out)
    sound = (bench.out / "manifest.json").read_bytes()
    for change, message in [
        (lambda d: d.update(version=3), "version 3, newer"),
        (lambda d: d.update(version="one"), "damaged"),
        (lambda d: d.update(recipes={}), "damaged"),
        (lambda d: d.pop("targets"), "damaged"),
        (lambda d: d["targets"][CPU][0].update(params={"BlockSize": "many"}), "damaged"),
        (lambda d: d["targets"][CPU][0].update(dtypes={"x": "f7"}), "damaged"),
        (lambda d: d["targets"][CPU][0]["code"].update(path="../code/0123abcd.so"), "damaged"),
        (lambda d: d["targets"][CPU][0]["code"].update(path=str(bench.compiler)), "damaged"),
    ]:
        (bench.out / "manifest.json").write_bytes(sound)
        edit(bench.out, change)
        with pytest.raises(InputError, match=message):
            Build.open(bench.out)


def first_recipe(document):
    return document["recipes"][document["targets"][CPU][0]["recipe"]]


def first_entry(document):
    return document["targets"][CPU][0]


ALTERATIONS = {
    "steps": lambda d: first_recipe(d).update(steps=[]),
    "pointers": lambda d: first_recipe(d)["pointers"].reverse(),
    "scalars": lambda d: first_recipe(d).update(scalars=["other"]),
    "params": lambda d: first_entry(d)["params"].update(BlockSize=128),
    "x": lambda d: first_entry(d)["dtypes"].update(x="f32"),
    "gamma": lambda d: first_entry(d)["dtypes"].update(gamma="f32"),
    "stats": lambda d: first_entry(d)["dtypes"].update(stats="f64"),
    "compute": lambda d: first_entry(d)["dtypes"].update(compute="f64"),
    "op": lambda d: first_entry(d).update(op="rmsnorm"),
    "recipe": lambda d: first_entry(d).update(recipe=d["targets"][CPU][1]["recipe"]),
    "seal": lambda d: first_entry(d).pop("seal"),
}


@pytest.fixture
def layernorms(bench):
    """A build whose first two entries are layernorms of different recipes."""
    listed = [instances.instance("layernorm", kernel, "f16") for kernel in ("sweep", "split")]
    (bench.templates / "instance.hip").write_text("int {{ symbol }};")
    build([replace(one, templates=(bench.templates,)) for one in listed], [CPU], bench.out)
    return bench.out


@pytest.mark.parametrize("what", ALTERATIONS)
def test_a_manifest_that_disagrees_with_its_code_is_refused(layernorms, what):
    assert Build.open(layernorms).instances(CPU)
    edit(layernorms, ALTERATIONS[what])
    with pytest.raises(CkgenError, match="damaged.*(checksum|altered).*run `ckgen build` again"):
        Build.open(layernorms)


def test_a_recipe_that_predates_a_field_loads_and_survives_a_rebuild(bench):
    def drop_a_field(document):
        (recipe,) = document["recipes"].values()
        del recipe["sums_weights"]
        document["recipes"] = {recipe_key(recipe): recipe}
        first_entry(document).update(recipe=recipe_key(recipe))
        del first_entry(document)["seal"]
        document["version"] = 1

    build(bench.instances(1), [CPU], bench.out)
    edit(bench.out, drop_a_field)
    build(bench.instances(2), ["cpu-wave32"], bench.out)
    built = Build.open(bench.out)
    assert built.targets == ("cpu-wave32", CPU) and len(built.manifest.recipes) == 1


def test_a_link_out_of_the_folder_is_neither_read_nor_removed(bench):
    build(bench.instances(1), [CPU], bench.out)
    elsewhere = (bench.out / CPU / "code").rename(bench.root / "elsewhere")
    (bench.out / CPU / "code").symlink_to(elsewhere)
    built = Build.open(bench.out)
    with pytest.raises(InputError, match="leads out of the build folder"):
        built.code(*built.instances(CPU))
    build([], [CPU], bench.out)
    assert len(bench.files(elsewhere)) == 1
