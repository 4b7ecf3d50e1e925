"""What release 0.1.0 made public keeps working. surface.py wrote the fixtures, under that release."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import ckgen
from ckgen.extend import read_instances
from ckgen.kernels.instances import ImpossibleTile
from ckgen.selection.coverage import is_generic
from ckgen.selection.registry import shipped_registry
from tests.released.surface import small_model, surface

DATA = Path(__file__).parents[1] / "data/format-1"
RELEASED = json.loads((DATA / "surface.json").read_text())
NAMES = (DATA / "instance-names.txt").read_text().split()
RELEASED_INSTANCES = read_instances(DATA / "shipped.yaml").instances


@pytest.fixture(scope="module")
def present():
    return surface()


def by_position(parameters):
    return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_call_means_what_it_meant(name, present):
    old, new = RELEASED["signatures"][name], present["signatures"][name]
    assert [parameter for parameter in old if parameter not in new] == []
    assert by_position(new)[: len(by_position(old))] == by_position(old)
    added = [parameter for parameter in new if parameter not in old and "VAR" not in parameter[1]]
    assert [name for name, _, default in added if default is None] == []


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_a_command_keeps_its_flags(command, present):
    assert set(RELEASED["flags"][command]) <= set(present["flags"][command])


@pytest.mark.parametrize("section", ["torch_operators", "instance_fields"])
def test_nothing_is_withdrawn(section, present):
    assert RELEASED[section] and set(RELEASED[section]) <= set(present[section])


def test_the_released_list_lists_what_it_listed():
    registry = ckgen.Registry.from_yaml(DATA / "shipped.yaml", "sm_90")
    assert [instance.name for instance in registry.instances()] == NAMES


def test_every_released_name_resolves():
    """So do the names that the release derived for other dtypes, which tuning files hold."""
    pool = shipped_registry("sm_90").pool
    for instance in RELEASED_INSTANCES:
        assert pool.spelt(instance.name) == replace(instance, target="sm_90")
        with suppress(ImpossibleTile):
            derived = instance.retyped({"x": "f64", "compute": "f32"}, instance.functor, instance.epilogue)
            assert pool.spelt(derived.name) == replace(derived, target="sm_90")


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_the_plain_build_accepts_what_it_accepted(target):
    """It has a generic instance wherever the released one had any."""

    def variant(instance):
        return instance.op, instance.functor, instance.epilogue, *instance.dtypes.items()

    generic = filter(is_generic, shipped_registry(target).instances())
    assert set(map(variant, RELEASED_INSTANCES)) - set(map(variant, generic)) == set()


def test_a_pickled_model_opens_patched():
    model = torch.load(DATA / "patched-model.pt", weights_only=False)
    x = torch.randn(4, 8)
    before = ckgen.launch_count()
    y = model(x)
    assert ckgen.launch_count() - before == 5
    torch.testing.assert_close(y, small_model()(x))
