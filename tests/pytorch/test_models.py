"""The example on pretrained weights, and the model benchmark."""

import json

import pytest

from benchmarks import interfaces, models
from examples import patch_models


@pytest.mark.parametrize(
    ("name", "norms", "prediction"),
    [
        ("distilbert/distilgpt2", 13, "Paris"),
        ("google-t5/t5-small", 32, "wunderbar"),
        ("timm/resnet18.a1_in1k", 20, "class 652"),  # military uniform
    ],
)
def test_pretrained_models_keep_their_predictions(name, norms, prediction, capsys):
    assert patch_models.compare(name)
    printed = capsys.readouterr().out
    assert f"swapped {norms} module(s) and left 0" in printed and f"\n{norms} launches" in printed
    assert printed.count(prediction) == 2


def test_the_benchmark_prints_its_report(capsys, full):
    groups = [
        "layer",
        *(
            ["llama", "gemma", "gpt-2", "patched-gpt-2", "images", "loss", "decoder", "unet:8", "qwen3"]
            if full
            else []
        ),
    ]
    models.main(["--tiny", "--jobs", "2", *groups])
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert len(rows) == (17 if full else 1)
    assert all(row["ckgen_ms"] > 0 and row["launches"] > 0 for row in rows)


@pytest.mark.full_only
def test_every_interface_is_timed(capsys, forget_definitions):
    interfaces.main(["--tiny"])
    (row,) = json.loads(capsys.readouterr().out)["rows"]
    assert {"function", "plan of a build", "fuse", "back end", "exported C"} < row["us"].keys()
    assert min(row["us"].values()) > 0
