"""What each release made public keeps working. surface.py wrote the fixtures, under that release."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import ckgen
from ckgen.extend import read_instances
from ckgen.kernels.instances import ImpossibleTile
from ckgen.selection.coverage import is_generic
from ckgen.selection.registry import shipped_registry
from tests.released.surface import surface

DATA = Path(__file__).parents[1] / "data"
RELEASES = {name: json.loads((DATA / name / "surface.json").read_text()) for name in ("format-1", "format-2")}
every_release = pytest.mark.parametrize("release", RELEASES)
# The manual never named these fields, and no hand-written operator could use them.
PRIVATE_FIELDS = {
    "ckgen.extend.Operator": ("body",),
    "ckgen.extend.Operand": ("table", "listed", "accepts", "parts", "part", "counts"),
}


@pytest.fixture(scope="module")
def present():
    return surface()


@cache
def instances_of(release):
    return read_instances(DATA / release / "shipped.yaml").instances


def by_position(parameters):
    return [parameter for parameter in parameters if "POSITIONAL" in parameter[1]]


@every_release
def test_a_call_means_what_it_meant(release, present):
    for name, parameters in RELEASES[release]["signatures"].items():
        private = PRIVATE_FIELDS.get(name, ())
        old = [each for each in parameters if each[0] not in private and each[1] != "VAR_KEYWORD"]
        new = present["signatures"][name]
        assert [parameter for parameter in old if parameter not in new] == [], name
        assert by_position(new)[: len(by_position(old))] == by_position(old), name
        added = [parameter for parameter in new if parameter not in old and "VAR" not in parameter[1]]
        assert [key for key, _, default in added if default is None] == [], name


@every_release
def test_no_flag_or_field_is_withdrawn(release, present):
    for command, flags in RELEASES[release]["flags"].items():
        assert set(flags) <= set(present["flags"][command]), command
    assert set(RELEASES[release]["instance_fields"]) == set(present["instance_fields"])


@every_release
def test_the_released_list_lists_what_it_listed(release):
    registry = ckgen.Registry.from_yaml(DATA / release / "shipped.yaml", "sm_90")
    names = (DATA / release / "instance-names.txt").read_text().split()
    listed = registry.instances()  # Its tiles of `band` have come to serve formulas too.
    assert [each.name for each in listed if each.name in names or each.kernel != "band"] == names


@every_release
def test_every_released_name_resolves(release):
    """So do the names that the release derived for other dtypes, which tuning files hold."""
    pool = shipped_registry("sm_90").pool
    for instance in instances_of(release):
        assert pool.spelt(instance.name) == replace(instance, target="sm_90")
        with suppress(ImpossibleTile):
            derived = instance.retyped(instance.operator, {"x": "f64", "compute": "f32"})
            assert pool.spelt(derived.name) == replace(derived, target="sm_90")


@every_release
@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_the_plain_build_accepts_what_it_accepted(release, target):
    """It has a generic instance wherever the released one had any."""

    def variant(instance):
        return instance.op, instance.functor, instance.epilogue, *instance.dtypes.items()

    generic = filter(is_generic, shipped_registry(target).instances())
    released = instances_of(release) if release == "format-1" else filter(is_generic, instances_of(release))
    assert set(map(variant, released)) - set(map(variant, generic)) == set()
