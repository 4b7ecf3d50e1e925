"""Plans on NVIDIA devices that differ from their target, and old drivers, against a mock of the driver."""

from types import SimpleNamespace

import pytest
from cuda.bindings import driver as real_driver

import ckgen
from ckgen import Registry, TensorSpec, backends
from ckgen.backends import chips, cuda, cuda_releases, resolve
from ckgen.cli.machine import nvidia_gpus
from ckgen.selection import registry as registries
from ckgen.selection import selector
from ckgen.tensors.device_array import wrap

Attribute = real_driver.CUdevice_attribute


class Driver:
    """It has one device, whose launches run nothing. A call that it does not define succeeds."""

    def __init__(self):
        self.capability, self.units, self.cluster, self.release = 90, 132, 16, 13000
        self.is_started = True
        self.launched = []
        self.asked = []

    def __getattr__(self, name):
        return getattr(real_driver, name) if name.startswith("CU") else lambda *arguments: (0, 0)

    def cuDeviceGetCount(self):
        return 0, 1

    def cuDeviceGetName(self, size, device):
        return 0, b"Mock"

    def cuDriverGetVersion(self):
        return 0, self.release

    def cuDeviceGetAttribute(self, attribute, device):
        known = {
            Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: self.capability // 10,
            Attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: self.capability % 10,
            Attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: self.units,
        }
        return 0, known.get(attribute, 0)

    def cuOccupancyMaxPotentialClusterSize(self, function, config):
        self.asked.append((config.blockDimX, config.sharedMemBytes))
        return 0, self.cluster


def forget_devices():
    of_devices = (cuda._device_for, cuda._count_units, cuda._largest_cluster, backends.found_gpu)
    for cached in (*of_devices, cuda._context, cuda._module, cuda._function):
        cached.cache_clear()
    ckgen.use(None)


@pytest.fixture
def driver(monkeypatch):
    mock = Driver()
    library = SimpleNamespace(cuDeviceGetCount=lambda count: 0 if mock.is_started else 3)
    monkeypatch.setattr(cuda, "_driver", lambda: mock)
    monkeypatch.setattr(cuda, "_library", lambda: library)
    monkeypatch.setattr(backends.HipBackend, "devices", lambda self: [])
    monkeypatch.setattr(
        cuda.CudaBackend, "load", lambda self, launch, _: lambda _: mock.launched.append(launch)
    )
    monkeypatch.setattr(selector, "_compiled", lambda instance: b"")
    forget_devices()
    yield mock
    forget_devices()


def softmax_plan(shape, target=None, open_rows=False, **tile):
    registry = Registry.from_instances([ckgen.instance("softmax", "row", "f32", **tile)], target)
    return registry.plan(ckgen.problem("softmax", TensorSpec(shape, "f32")), open_rows=open_rows)


def on_gpu(*shape, address=1 << 40):
    return wrap(address, TensorSpec(shape, "f32"), resolve("sm_90")[0], 0)


def run(plan, *shape):
    plan(on_gpu(*shape), out=on_gpu(*shape, address=2 << 40), workspace=on_gpu(1 << 20, address=3 << 40))


@pytest.mark.parametrize(
    ("built", "present", "runs"),
    [
        ("sm_90a", "sm_90", True),
        ("sm_100a", "sm_103", False),
        ("sm_100f", "sm_103", True),
        ("sm_80", "sm_86", True),
        ("sm_86", "sm_80", False),
        ("sm_89", "sm_90", False),
        ("gfx90a", "gfx90a", True),
        ("gfx1100", "gfx1101", False),
    ],
)
def test_where_code_runs(built, present, runs):
    assert chips.runs_on(built, present) == runs


def test_a_build_s_default_target_is_the_nearest_that_runs(driver):
    for capability, chosen in [(90, "sm_90a"), (89, "sm_86"), (86, "sm_86"), (75, "sm_75")]:
        driver.capability = capability
        forget_devices()
        assert registries._target(None, ["gfx942", "sm_80", "sm_86", "sm_90a"]) == chosen


def test_sm_90a_serves_an_h100_in_a_plan_and_in_the_functions(driver):
    run(softmax_plan((4, 64), "sm_90a"), 4, 64)
    chosen = ckgen.instance("softmax", "sweep", "f32", KThreadSliceSize=3)
    ckgen.use(Registry.from_instances([chosen], "sm_90a"))
    ckgen.softmax(on_gpu(4, 64), out=on_gpu(4, 64))
    assert len(driver.launched) == 2 and driver.launched[1].symbol == chosen.symbol


def test_a_plan_for_sm_80_runs_on_sm_86_only_within_its_shared_memory(driver):
    driver.capability = 86
    run(softmax_plan((400, 20_000), "sm_80", SharedKB=160), 400, 20_000)
    with pytest.raises(
        ckgen.CkgenError, match=r"needs 10\d{4} bytes of shared memory, and GPU 0 allows 101376"
    ):
        run(softmax_plan((400, 25_500), "sm_80", SharedKB=160), 400, 25_500)
    assert len(driver.launched) == 1


@pytest.mark.parametrize(("units", "allowed", "used"), [(132, 16, 16), (114, 18, 16), (16, 14, 8), (7, 7, 4)])
def test_a_plan_keeps_to_the_cluster_that_the_driver_allows(driver, units, allowed, used):
    driver.units, driver.cluster = units, allowed
    run(softmax_plan((2, 16_384), ClusterSize=16, MaxSplits=16), 2, 16_384)
    assert [launch.cluster for launch in driver.launched] == [used]
    assert driver.asked == ([] if units == 132 else [(1024, 227 << 10)])


def test_a_plan_made_before_cuda_started_refuses_each_count_that_needs_too_large_a_cluster(driver):
    driver.units, driver.cluster, driver.is_started = 16, 8, False
    plan = softmax_plan((64, 16_384), "sm_90", open_rows=True, ClusterSize=16, MaxSplits=16)
    assert not driver.asked
    driver.is_started = True
    for rows in (64, 65):
        run(plan, rows, 16_384)
    with pytest.raises(ckgen.CkgenError, match="needs 16 blocks in a cluster, and GPU 0 allows 8"):
        run(plan, 12, 16_384)
    assert [launch.cluster for launch in driver.launched] == [4, 4]


def test_a_driver_that_is_too_old_is_named_by_doctor_and_by_a_failed_load(driver, monkeypatch):
    monkeypatch.setattr(cuda_releases, "bindings_release", lambda: 13)
    assert nvidia_gpus().found
    driver.release = 12080
    advice = r"supports CUDA 12, which is too old for cuda-bindings 13.* driver 580 .*ckgen\[nvidia-cu12\]"
    driver.cuModuleLoadData = lambda code: (real_driver.CUresult.CUDA_ERROR_INVALID_IMAGE, None)
    with pytest.raises(ckgen.CkgenError, match=f"CUDA_ERROR_INVALID_IMAGE; .*{advice}"):
        cuda._module(b"code", 0)
    assert not nvidia_gpus().found and "too old for cuda-bindings 13" in nvidia_gpus().detail
