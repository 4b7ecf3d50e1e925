import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest

from ckgen.builder import codegen
from ckgen.builder.folder import build
from ckgen.builder.manifest import Build
from ckgen.errors import CkgenError, InputError
from ckgen.language.integers.rules import Rule

CPU = "cpu-wave64"


def statuses(report):
    return [outcome.status for outcome in report.outcomes]


def results(bench, target=CPU):
    built = Build.open(bench.out)
    return [bench.run(built.code(one), one) for one in built.instances(target)]


def named_files(folder):
    return {"manifest.json", *(file.path for file in Build.open(folder).manifest.files())}


def visible_files(bench):
    return set(bench.files(bench.out)) - {".ckgen-lock"}


def test_compiles_only_what_changed(bench, monkeypatch):
    assert statuses(build(bench.instances(1, 2, 3), [CPU], bench.out)) == ["built"] * 3
    assert statuses(build(bench.instances(1, 4, 3), [CPU], bench.out)) == [
        "up to date",
        "built",
        "up to date",
    ]
    (bench.templates / "unused.hip").write_text("changes the fingerprint, but no source")
    build(bench.instances(1, 4, 3), [CPU], bench.out)
    assert (bench.compilations(), results(bench)) == ([1, 3], [1, 4, 3])
    before = bench.files(bench.out)
    monkeypatch.delattr(codegen, "source")
    assert statuses(build(bench.instances(1, 4, 3), [CPU], bench.out)) == ["up to date"] * 3
    assert bench.files(bench.out) == before


def test_a_changed_source_or_option_recompiles(bench, monkeypatch):
    build(bench.instances(1), [CPU], bench.out)
    template = bench.templates / "instance.hip"
    template.write_text(template.read_text().replace("return ", "return -"))
    build(bench.instances(1), [CPU], bench.out)
    assert results(bench) == [-1]
    monkeypatch.setenv("CXX", f"{bench.compiler} -O1")
    assert statuses(build(bench.instances(1), [CPU], bench.out)) == ["built"]


@pytest.mark.parametrize("pattern", ["*.so", "*.hip", "manifest.json"])
def test_mends_a_truncated_file(bench, pattern):
    build(bench.instances(1), [CPU], bench.out)
    before = bench.files(bench.out)
    (path,) = bench.out.rglob(pattern)
    path.write_bytes(path.read_bytes()[:60])
    build(bench.instances(1), [CPU], bench.out)
    assert bench.files(bench.out) == before


def test_the_same_bytes_whatever_the_workers(bench):
    instances = bench.instances(*range(1, 35))
    build(instances, [CPU], bench.out, jobs=1)
    with ProcessPoolExecutor(3, get_context("spawn")) as executor:
        build(instances, [CPU], bench.root / "other", executor=executor)
    assert bench.compilations() == [2, 2, *[8] * 8]
    files = bench.files(bench.out)
    assert files == bench.files(bench.root / "other")
    assert not any(bytes(bench.root) in content for content in files.values())


def test_a_failure_names_its_instance_and_stops_nothing_else(bench):
    report = build(bench.instances(1, bench.WRONG, bench.CRASH, bench.BAD_TEMPLATE, 2), [CPU], bench.out)
    assert statuses(report) == ["built", "failed", "failed", "failed", "built"]
    causes = ["this one is wrong", "Segmentation", "no_such_name"]
    for outcome, cause in zip(report.having("failed"), causes, strict=True):
        assert outcome.instance.name in outcome.reason and cause in outcome.reason
    assert results(bench) == [1, 2]


def test_leaves_out_what_a_target_cannot_hold(bench):
    (one,) = bench.instances(1)
    picky = replace(
        one, recipe=replace(one.recipe, limits=(Rule("wave_size == 64", "has {wave_size} lanes"),))
    )
    assert statuses(build([picky], ["cpu-wave32", CPU], bench.out)) == ["left out", "built"]
    assert Build.open(bench.out).left_out("cpu-wave32") == {one.name: "has 32 lanes"}
    assert (results(bench, "cpu-wave32"), results(bench)) == ([], [1])


def test_keeps_what_it_does_not_cover_and_removes_only_its_own(bench):
    build(bench.instances(1, 2) + bench.instances(3, op="layernorm"), [CPU], bench.out)
    build(bench.instances(4), ["cpu-wave32"], bench.out)
    build(bench.instances(5), [CPU], bench.out, partial=True)
    assert (results(bench), results(bench, "cpu-wave32")) == ([5, 3], [4])
    mine = {"tuning.yaml", f"{CPU}/sources/mine-0123abcd.hip"}
    for name in mine:
        (bench.out / name).write_text("mine")
    build(bench.instances(5), [CPU], bench.out)
    assert results(bench) == [5]
    assert visible_files(bench) == named_files(bench.out) | mine


@pytest.mark.parametrize("content", ['{"name": "a web app"}', '{"format": "ckgen build", "version": 3}'])
def test_refuses_a_foreign_or_newer_folder(bench, content):
    bench.out.mkdir()
    (bench.out / "manifest.json").write_text(content)
    with pytest.raises(InputError, match="not the manifest of a ckgen build|newer"):
        build(bench.instances(1), [CPU], bench.out)
    assert bench.files(bench.out) == {"manifest.json": content.encode()}


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT])
def test_an_interrupted_build_resumes_and_the_earlier_one_still_runs(bench, blow):
    build(bench.instances(50), [CPU], bench.out)
    numbers = [*range(1, 17), bench.STALL]
    (bench.root / "compiler.stall").touch()
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
    program += f"folder.build(instances, {CPU!r}, {str(bench.out)!r}, jobs=1)"
    process = bench.start(program, bench.instances(*numbers))
    while not (bench.root / "compiler.stalled").exists() or len(list(bench.out.rglob("*.so"))) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    os.killpg(process.pid, blow)
    process.communicate(timeout=20)
    assert results(bench) == [50]
    (bench.root / "compiler.stall").unlink()
    bench.compilations()
    build(bench.instances(*numbers), [CPU], bench.out)
    assert (bench.compilations(), results(bench)) == ([1], numbers)
    assert visible_files(bench) == named_files(bench.out)


def test_concurrent_builds_agree(bench):
    with ThreadPoolExecutor(3) as pool:
        list(
            pool.map(lambda target: build(bench.instances(1, 2), target, bench.out), [CPU, CPU, "cpu-wave32"])
        )
    assert results(bench) == results(bench, "cpu-wave32") == [1, 2]
    assert bench.compilations() == [2, 2]


def test_a_full_disk_is_one_sentence(bench, full_disk, monkeypatch):
    build(bench.instances(1), [CPU], bench.out)
    (bench.root / "compiler.fault").write_text("error writing to /tmp/cc.o: No space left on device\nmore")
    assert build(bench.instances(2), [CPU], bench.out).having("failed")  # its words alone prove nothing
    monkeypatch.setattr("ckgen.builder.workers.TemporaryFile", lambda dir: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(CkgenError, match=r"^the compiler ran out of disk space[^\n]*$"):
        build(bench.instances(2), [CPU], bench.out)
    before = visible_files(bench)
    full_disk()
    with pytest.raises(CkgenError, match=r"^cannot write the build in .*: No space left on device$"):
        build(bench.instances(3), [CPU], bench.out)
    assert (results(bench), visible_files(bench)) == ([1], before)


def test_a_missing_or_broken_compiler_costs_nothing(bench, monkeypatch):
    build(bench.instances(1), [CPU], bench.out)
    bench.compilations()
    (bench.root / "compiler.fault").write_text("no licence")
    report = build(bench.instances(2, 3, 4), [CPU], bench.out)
    assert ["no licence" in outcome.reason for outcome in report.having("failed")] == [True] * 3
    assert (bench.compilations(), results(bench)) == ([0, 3], [1])
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(CkgenError, match="needs a C.. compiler"):
        build(bench.instances(1), [CPU], bench.root / "new")
    assert not (bench.root / "new").exists()


def test_a_back_end_from_a_plugin_folder_compiles_in_a_child(bench, monkeypatch):
    from ckgen import backends, plugins

    monkeypatch.setattr(backends, "_registered", [])
    (bench.root / "plugin.py").write_text(
        "import os\n"
        "from ckgen.backends import Target, register_backend\n"
        "class Toy:\n"
        "    suffix = '.toy'\n"
        "    def target(self, name):\n"
        "        return Target(name, '', 32, 1, 2048, 1 << 16, 1 << 16) if name == 'toy' else None\n"
        "    def compiler(self):\n"
        "        return 'toy'\n"
        "    def compile(self, source, target):\n"
        "        print('noise')\n"
        "        return b'%d' % os.getppid()\n"
        "register_backend(Toy())\n"
    )
    plugins.load_folder(bench.root)
    build(bench.instances(1), ["toy"], bench.out, plugins=[bench.root])
    built = Build.open(bench.out)
    assert int(built.code(*built.instances("toy"))) == os.getpid()
    assert built.manifest.plugins == (bench.root.name,)
