import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import rattler

from ckgen.backends import rocm
from ckgen.errors import CkgenError

CURRENT = "hipGetDevicePropertiesR0600"
OLD_CLANG = f"#!/bin/sh\necho unknown argument: {rocm.NO_HEADER} >&2; exit 1\n"


def plant(folder, version="", content=CURRENT):
    """Files that pass for a ROCm's libraries, where they are not tried. Returns hiprtc."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("hiprtc", "amd_comgr", "amdhip64"):
        (folder / f"lib{name}.so{version}").write_text(content)
    return folder / f"libhiprtc.so{version}"


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr(rocm, "_trial", lambda *_: "")


@pytest.fixture
def packages(machine, monkeypatch):
    """The folder in which PyTorch and AMD's wheel are installed."""
    folder = machine.root / "site"
    monkeypatch.setattr(rocm, "find_spec", lambda name: SimpleNamespace(origin=folder / name / "__init__.py"))
    return folder


@pytest.fixture
def channel(monkeypatch):
    """In place of conda-forge. Once it has written a library, it raises its `failure`, if it has one."""
    channel = SimpleNamespace(failure=None)

    async def solve(*_, **__):
        return [SimpleNamespace(size=118_000_000)]

    async def install(records, prefix, *_, **__):
        plant(prefix / "lib")
        time.sleep(0.05)
        if channel.failure:
            raise channel.failure

    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", install)
    return channel


def test_the_order_of_the_search(machine, packages, monkeypatch, untried):
    with pytest.raises(CkgenError, match="ckgen doctor --fetch"):
        rocm.library("hiprtc")
    with pytest.raises(CkgenError, match="libamdhip64 was not found; install ROCm"):
        rocm.library("amdhip64")
    monkeypatch.setattr(sys, "prefix", str(machine.root / "environment"))
    rising = ["usr", "usr/local", "opt/rocm-6.4.0", "opt/rocm-10.0.0", "opt/rocm/core-7.14", "opt/rocm"]
    for root in (machine.fetched, *rising, "environment", packages / "_rocm_sdk_core", packages / "torch"):
        folder = plant(machine.root / root / "lib").parent
        assert {rocm.library(name).parent for name in ("hiprtc", "amd_comgr", "amdhip64")} == {folder}


def test_rocm_path_wins_the_compiler_and_pytorch_keeps_its_runtime(machine, packages, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", str(machine.root / "chosen"))
    plant(machine.root / "opt/rocm/lib")
    chosen = plant(machine.root / "chosen/lib")
    assert rocm.library("amdhip64").parent == chosen.parent
    plant(packages / "torch/lib")
    assert rocm.library("hiprtc") == chosen and rocm.library("amd_comgr").parent == chosen.parent
    assert rocm.library("amdhip64").parent == packages / "torch/lib"


def test_an_old_pytorch_runs_what_a_fetched_compiler_makes(machine, packages, channel):
    old = machine.add_compiler(packages / "torch/lib", OLD_CLANG)
    machine.add_runtime(old.parent)
    with pytest.raises(CkgenError, match=f"{old} fails to compile one line .unknown argument"):
        rocm.library("amd_comgr")
    said = []
    rocm.fetch(said.append)
    assert said[0].startswith(f"{old} fails to compile")
    assert rocm.library("hiprtc").parent == rocm.library("amd_comgr").parent == machine.fetched / "lib"
    assert rocm.library("amdhip64").parent == old.parent


@pytest.mark.parametrize("folder", ["lib", "lib64", "lib/x86_64-linux-gnu"])
def test_a_distributions_newest_release_is_found(machine, folder, untried):
    for version in (".6", ".10.debug", ".7.1.25424-4179531dcd", ".9"):
        plant(machine.root / "usr" / folder, version)
    (machine.root / "usr" / folder / "libhiprtc.so.11").symlink_to("removed")
    assert rocm.find() == machine.root / "usr" / folder / "libhiprtc.so.9"
    assert plant(machine.root / "usr" / folder, ".10") == rocm.find()


def test_what_cannot_serve_is_passed_over_with_its_reason(machine, monkeypatch):
    monkeypatch.setenv("ROCM_PATH", "/no/such/rocm")
    plant(machine.root / "opt/rocm/lib", content="")
    plant(machine.root / "usr/local/lib").with_name("libamd_comgr.so").unlink()
    plant(machine.root / "usr/lib", ".5", content="hipGetDeviceProperties")
    assert plant(machine.fetched / "lib") == rocm.find()
    reasons = ["holds no libhiprtc", "file too short", "has no libamd_comgr beside it", "ROCm 6.3 or later"]
    assert all(part in said for part, said in zip(reasons, rocm.passed_over("hiprtc"), strict=True))
    (machine.root / "usr/local/lib/libamdhip64.so").unlink()
    assert "libamdhip64.so.5 lacks hipGetDevicePropertiesR0600" in list(rocm.passed_over("amdhip64"))[-1]


def test_a_compiler_is_judged_by_what_it_does_and_tried_once(machine):
    hiprtc = machine.add_compiler("opt/rocm/lib", '#!/bin/sh\necho >> "$0.runs"\n')
    hiprtc.write_bytes(hiprtc.read_bytes().replace(rocm.NO_HEADER.encode(), rocm.NO_HEADER.upper().encode()))
    assert rocm.find() == hiprtc
    rocm._trial.cache_clear()
    assert rocm.find() == hiprtc
    assert hiprtc.with_name("clang.runs").read_text() == "\n"


def test_rocm_path_wins_even_if_its_compiler_fails(machine, monkeypatch):
    machine.add_compiler("opt/rocm/lib")
    chosen = machine.add_compiler("chosen/lib", OLD_CLANG)
    monkeypatch.setenv("ROCM_PATH", str(machine.root / "chosen"))
    assert rocm.find() == chosen


def test_concurrent_fetches_download_once(machine, channel):
    said = []
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(rocm.fetch, [said.append] * 3))
    assert len(said) == 1
    assert "hiprtc" in said[0] and "118 MB" in said[0]
    assert rocm.find().is_relative_to(machine.fetched)


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(Exception("no route\nto host"), CkgenError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_fetch_leaves_nothing(machine, channel, failure, seen):
    channel.failure = failure
    with pytest.raises(seen) as caught:
        rocm.fetch(print)
    assert "\n" not in str(caught.value)
    assert [path for path in machine.fetched.parent.iterdir() if path.suffix != ".lock"] == []
