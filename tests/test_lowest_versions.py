"""The main job, on the oldest Python and the lowest versions that pyproject.toml allows. It needs --full."""

import json
import re
import zipfile
from importlib.metadata import PathDistribution

import pytest
from packaging.requirements import Requirement

import ckgen
from ckgen.paths import INSTANCES
from tests.test_docs import blocks
from tests.test_install import ROOT, distributions, run  # noqa: F401

EXTRAS = ("", "nvidia", "nvidia-cu12")  # Both NVRTCs are there, as they are beside a PyTorch for CUDA 12.
TARGETS = ("cpu-wave64", "gfx942", "sm_90")
WITH_PYTORCH = """
import torch, ckgen, ckgen.torch
x = torch.randn(4, 8, requires_grad=True)
model = torch.nn.Sequential(torch.nn.LayerNorm(8), torch.nn.Softmax(-1))
expected = model(x)
written_out = ckgen.torch.fuse(lambda x: torch.softmax(torch.nn.functional.layer_norm(x, [8]), -1))
compiled = torch.compile(lambda x: ckgen.softmax(ckgen.layernorm(x)), backend="aot_eager", fullgraph=True)
ckgen.torch.patch(model)
taken = torch.compile(model, backend="ckgen", options={"ckgen_takes": "all"})
for function in (model, written_out, compiled, taken):
    torch.testing.assert_close(function(x), expected)
    gradients = [torch.autograd.grad(y[0, 0], x, retain_graph=True) for y in (function(x), expected)]
    torch.testing.assert_close(*gradients)
"""


def lowest(requirement):
    (version,) = (each.version for each in requirement.specifier if each.operator == ">=")
    return f"{requirement.name}=={version}"


@pytest.fixture(scope="module")
def installed(distributions, tmp_path_factory):  # noqa: F811
    """Runs one of the environment's programs, in a folder and with a cache of its own."""
    folder, wheel = tmp_path_factory.mktemp("lowest"), distributions[0]
    metadata = PathDistribution(zipfile.Path(wheel, f"ckgen-{ckgen.__version__}.dist-info/")).metadata
    python = metadata["Requires-Python"].replace(">=", "python=")
    pins = {
        lowest(each)
        for each in map(Requirement, metadata.get_all("Requires-Dist"))
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in EXTRAS)
    }
    # PyPI's PyTorch is a CUDA build of several gigabytes, and would decide the NVRTC.
    torch = next(each for each in map(Requirement, metadata.get_all("Requires-Dist")) if each.name == "torch")
    packages = (python, "pip", lowest(torch).replace("torch", "pytorch-cpu"))
    prefix = folder / "environment"
    run(folder, "micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", *packages)
    run(folder, prefix / "bin/pip", "install", wheel, *pins)
    settings = {"XDG_CACHE_HOME": str(folder / "cache"), "CKGEN_CACHE_DIR": ""}
    return lambda program, *arguments: run(folder, prefix / "bin" / program, *arguments, **settings)


def test_the_readme_s_example(installed):
    check = "assert q.shape == x.shape and scale.shape == (64, 8) and (scale > 0).all()"
    installed("python", "-c", "\n".join([*blocks(ROOT / "README.md", "python"), check]))


def test_a_sample_of_the_shipped_list_builds(installed):
    sample = {each.kernel: each.name for each in ckgen.Registry.from_yaml(target="gfx942").instances()}
    flags = [word for name in sample.values() for word in ("--instance", name)]
    installed("ckgen", "build", INSTANCES, "--target", ",".join(TARGETS), "--out", "sample", *flags)
    for target in TARGETS:
        listed = json.loads(installed("ckgen", "list", "--build", "sample", "--target", target, "--json"))
        assert {entry["name"] for entry in listed} >= set(sample.values())
    assert "load" in installed("ckgen", "inspect", "--build", "sample", "--target", "gfx942")


def test_the_command_line(installed):
    commands = re.findall(r"^  ([a-z]+)  ", installed("ckgen", "--help"), re.MULTILINE)
    assert {"build", "verify", "doctor"} <= set(commands)
    for command in commands:
        assert f"ckgen {command}" in installed("ckgen", command, "--help")
    assert re.search(r"found +NVRTC +libnvrtc\.so\.12", installed("ckgen", "doctor"))
    row = ("softmax", "--shape", "4x64", "--dtype", "f32", "--target", "cpu-wave64")
    winner = re.search(r"winner +(\w+)", installed("ckgen", "explain", *row))[1]
    assert winner in installed("ckgen", "profile", *row, "--instance", winner)
    checked = json.loads(installed("ckgen", "verify", "--instance", winner, *row[-2:], "--json"))
    assert {entry["status"] for entry in checked} == {"ok"}


def test_pytorch_trains_compiles_and_patches(installed):
    installed("python", "-c", WITH_PYTORCH)
