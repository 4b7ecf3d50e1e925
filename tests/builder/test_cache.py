import subprocess
import sys

import pytest

from ckgen.builder import cache, codegen
from ckgen.errors import CkgenError


def test_compiles_once_and_keeps_the_source(bench):
    (one,) = bench.instances(7)
    assert bench.run(cache.compiled(one), one) == 7
    bench.forget()
    assert bench.run(cache.compiled(one), one) == 7
    assert bench.compilations() == [1]
    (entry,) = cache.entries()
    assert (entry.name, entry.target, entry.size) == (one.name, "cpu-wave64", len(cache.compiled(one)))
    assert entry.source.read_text() == codegen.source(one)


def test_a_changed_template_or_compiler_is_a_miss(bench, monkeypatch):
    (one,) = bench.instances(7)
    cache.compiled(one)
    template = bench.templates / "instance.hip"
    template.write_text(template.read_text().replace("return ", "return -"))
    assert bench.run(cache.compiled(one), one) == -7
    monkeypatch.setenv("CXX", f"{bench.compiler} -O1")
    cache.compiled(one)
    assert bench.compilations() == [1, 1, 1]


FINGERPRINTS = """
from ckgen import Registry
from ckgen.builder.codegen import fingerprint

for instance in Registry.from_yaml(target="sm_90").instances():
    print(instance.name, fingerprint(instance))
"""


def test_every_process_has_the_same_key_for_an_instance():
    first, second = (subprocess.check_output([sys.executable, "-c", FINGERPRINTS]) for _ in range(2))
    assert first.splitlines() == second.splitlines() != []


def test_a_warm_hit_imports_nothing_heavy(bench):
    cache.compiled(*bench.instances(7))
    program = "cache.compiled(instances[0]); print('jinja2' in sys.modules)"
    assert bench.start(program, bench.instances(7)).communicate()[0] == b"False\n"
    assert bench.compilations() == [1]


@pytest.mark.parametrize("suffix", [".so", ".json"])
@pytest.mark.parametrize("damage", [lambda old: old[: len(old) // 2], lambda old: old[:-3] + b"!" + old[-2:]])
def test_damage_is_mended(bench, suffix, damage):
    cache.compiled(*bench.instances(7))
    before = bench.files(bench.cache)
    (path,) = bench.cache.rglob(f"*{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    bench.forget()
    assert cache.compiled(*bench.instances(7)) in before.values()
    assert bench.files(bench.cache) == before


def test_works_warm_and_cold_where_it_cannot_write(bench, full_disk):
    warm, cold = bench.instances(7, 8)
    cache.compiled(warm)
    before = bench.files(bench.cache)
    bench.forget()
    full_disk()
    assert [bench.run(cache.compiled(one), one) for one in (warm, cold, cold)] == [7, 8, 8]
    assert bench.compilations() == [1, 1]
    assert bench.files(bench.cache) == before


def test_works_with_no_folder_at_all(bench):
    bench.cache.write_text("a file")
    (one,) = bench.instances(7)
    assert bench.run(cache.compiled(one), one) == 7
    assert (cache.entries(), cache.clear()) == ([], 0)


def test_a_crash_is_an_error_that_names_the_instance(bench):
    (one,) = bench.instances(bench.CRASH)
    with pytest.raises(CkgenError, match=f"{one.name} did not compile.*crashed.*Segmentation"):
        cache.compiled(one)


def test_compile_ahead_shares_one_object_and_returns_failures(bench):
    good, (wrong,) = bench.instances(1, 2, 3), bench.instances(bench.WRONG)
    steps = []
    assert cache.compile_ahead(good, jobs=1, progress=lambda *step: steps.append(step)) == {}
    bench.forget()
    assert cache.compiled(good[0]) is cache.compiled(good[2])
    assert (bench.compilations(), steps) == ([3], [(3, 3)])
    assert cache.compile_ahead(good) == {}
    failures = cache.compile_ahead([*good, wrong])
    assert list(failures) == [wrong] and "this one is wrong" in failures[wrong]


def test_sixteen_daemons_race_and_one_is_killed_as_it_writes(bench):
    program = """
import multiprocessing, os
def first_call(victim):
    if victim:
        os.replace = lambda *paths: os.kill(os.getpid(), 9)
    os.write(1, cache.checksum(cache.compiled(instances[0])).encode() + b"\\n")
cache.codegen.source(instances[0])
fork = multiprocessing.get_context("fork")
racers = [fork.Process(target=first_call, args=(index == 0,), daemon=True) for index in range(16)]
for racer in racers:
    racer.start()
for racer in racers:
    racer.join()
"""
    digests = bench.start(program, bench.instances(7)).communicate()[0].decode().split()
    bench.compilations()
    assert len(digests) >= 15 and set(digests) == {cache.checksum(cache.compiled(*bench.instances(7)))}
    assert bench.compilations() == []
    cache.clear()
    assert bench.files(bench.cache) == {}


def test_clear_removes_only_its_own_files(bench):
    cache.compiled(*bench.instances(7))
    size = sum(map(len, bench.files(bench.cache).values()))
    others = {"rocm-6.3.3/lib/libhiprtc.so": b"fetched", "compiled/cpu-wave64/notes.json": b"mine"}
    for name, content in others.items():
        (bench.cache / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.cache / name).write_bytes(content)
    assert cache.clear() == size
    assert (bench.files(bench.cache), cache.entries()) == (others, [])
