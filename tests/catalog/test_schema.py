from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from ckgen.catalog.schema import schema

ROOT = Path(__file__).parents[2]
SHIPPED = schema()
SEED = (ROOT / "tests/data/seed-instances.yaml").read_text()


def test_it_is_a_schema():
    Draft7Validator.check_schema(SHIPPED)


@pytest.mark.parametrize(
    "path", ["tests/data/seed-instances.yaml", "instances.yaml", "examples/composable_kernel.yaml"]
)
def test_good_files_validate(path):
    Draft7Validator(SHIPPED).validate(yaml.safe_load((ROOT / path).read_text()))


@pytest.mark.parametrize(
    "good, bad",
    [
        ("YDstVectorSize: 8", "YDstVectorSise: 8"),
        ("MPerBlock", "MPerBlok"),
        ("BlockSize: [64, 256]", "BlockSize: [64, 2560]"),
        ("op: softmax", "op: softmx"),
        ("kernel: map", "kernel: mop"),
        ("functor: add", "functor: ad"),
        ("[f32]", "[f23]"),
        ("where:", "were:"),
        ("version: 1", "version: 4"),
    ],
)
def test_a_misspelling_does_not(good, bad):
    assert not Draft7Validator(SHIPPED).is_valid(yaml.safe_load(SEED.replace(good, bad)))


def test_a_files_own_functor_validates():
    text = SEED.replace("functor: add", "functor: mine") + "functors: {mine: {inputs: x, expr: x + 1}}\n"
    Draft7Validator(SHIPPED).validate(yaml.safe_load(text))


@pytest.mark.parametrize("good, bad", [("BlockSize: 128", "BlokSize: 128"), ("kernel: map", "kernel: mop")])
def test_a_misspelling_in_a_tile_set_does_not(good, bad):
    text = "version: 2\ntiles: {mine: [{kernel: map, params: {BlockSize: 128, MPerThread: 16 // bytes}}]}"
    assert Draft7Validator(SHIPPED).is_valid(yaml.safe_load(text))
    assert not Draft7Validator(SHIPPED).is_valid(yaml.safe_load(text.replace(good, bad)))
