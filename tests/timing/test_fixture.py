import pytest

import ckgen
from ckgen.catalog.workloads import problem_of
from ckgen.timing import Fixture, fixture_for, profile
from ckgen.timing.fixture import ROTATED_BYTES, bytes_moved
from ckgen.timing.torch_fixture import TorchFixture

TARGET = "cpu-wave64"
INSTANCE = ckgen.instance("softmax", "row", "f32", VectorSize=1)
REGISTRY = ckgen.Registry.from_instances([INSTANCE], TARGET)


def softmax(**more):
    return problem_of({"op": "softmax", "dtype": "f32", "shape": [4, 24]} | more)


@pytest.mark.parametrize(
    ("row", "size"),
    [
        ({"op": "softmax"}, 2 * 64),
        ({"op": "softmax", "beta": 1}, 3 * 64),
        ({"op": "softmax", "strides": [0, 1]}, 16 + 64),
        ({"op": "layernorm", "save_stats": True}, 2 * 64 + 2 * 16 + 2 * 16),
        ({"op": "add", "other": [1, 8]}, 2 * 64 + 16),
    ],
)
def test_counts_each_input_and_output_once(row, size):
    assert bytes_moved(problem_of({"dtype": "f16", "shape": [4, 8]} | row)) == size


@pytest.mark.parametrize("rows", [2**10, 2**14, 2**20])
def test_a_gpu_rotates_beyond_its_cache(rows):
    fixture = Fixture(softmax(shape=[rows, 1024]), "sm_90")
    assert fixture.count >= 2 and fixture.count * fixture.bytes > ROTATED_BYTES
    assert Fixture(softmax(), "sm_90", most_sets=100).count == 100


@pytest.mark.parametrize("kind", [Fixture, TorchFixture])
@pytest.mark.parametrize("more", [{}, {"alpha": 2, "beta": 2}, {"strides": [30, 1], "alignment": 4}])
def test_checks_before_and_after_timing(kind, more):
    problem = softmax(**more)
    fixture, plan = kind(problem, TARGET), REGISTRY.plan(problem)
    assert ckgen.problem("softmax", fixture.sets[1]["x"]).tensors["x"] == problem.tensors["x"]
    assert fixture.check(plan) is None
    assert fixture.time(plan) > 0 and fixture.copy_us > 0
    assert fixture.check(plan) is None


@pytest.mark.parametrize("kind", [Fixture, TorchFixture])
def test_a_wrong_or_unwritten_result_fails(kind):
    fixture = kind(softmax(), TARGET)
    assert "y[0, 0]" in fixture.check(REGISTRY.plan(softmax(alpha=1.01)))
    assert fixture.check(REGISTRY.plan(softmax())) is None
    fixture.reset()
    assert "nan" in fixture.wrong()


def test_numpy_serves_what_pytorch_cannot():
    assert type(fixture_for(softmax(strides=[-24, 1]), TARGET)) is Fixture
    assert [row.status for row in profile(REGISTRY, softmax(strides=[-24, 1]))] == ["ok"]
    fixture = fixture_for(softmax(), TARGET)
    fixture.expected = None
    assert fixture.check(REGISTRY.plan(softmax())) is None
    assert fixture.check(REGISTRY.plan(softmax(alpha=2)))


def test_one_instance_loses_no_other(monkeypatch):
    other, fixture = ckgen.instance("softmax", "row", "f16"), fixture_for(softmax(), TARGET)
    verdicts = [None, RuntimeError("the device is gone")]

    def check(plan):
        if error := verdicts.pop():
            raise error

    monkeypatch.setattr(fixture, "check", check)
    rows = profile(REGISTRY, softmax(), [other, INSTANCE, INSTANCE], fixture=fixture)
    assert [row.status for row in rows] == ["ok", "failed", "refused"]
    assert rows[1].reason == "RuntimeError: the device is gone"


def test_nothing_to_time_is_an_error():
    with pytest.raises(ckgen.CkgenError, match="nothing to time"):
        profile(REGISTRY, softmax(shape=[0, 24]))
