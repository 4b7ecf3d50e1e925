"""The launches that exported C makes on a stand-in for CUDA's driver, against those of Python's plans."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cuda.bindings import driver as cuda

import ckgen
from ckgen.catalog.workloads import problem_of, read_workloads
from ckgen.export.functions import name_of, opening_of
from ckgen.extend import Kernel, Operand, Operator, Parameter, Recipe, Rule, Space, Step
from ckgen.kernels.kernel import KERNELS
from ckgen.kernels.launches import tasks_for
from ckgen.operators.table import DEFINITIONS
from ckgen.operators.users import hand_written
from ckgen.paths import WORKLOADS
from tests.export.exported import DRIVER_ERROR, OK, UNSUPPORTED_SIZE, Exported, workload
from tests.export.rows import with_rows

MORE = [
    {"op": "layernorm", "dtype": "f64", "shape": [9, 5, 33], "save_stats": True, "gamma": False},
    {"op": "layernorm", "dtype": "f16", "shape": [9, 64], "strides": [72, 1], "epilogue": "leaky_relu"},
    {"op": "layernorm_backward", "dtype": "bf16", "shape": [512, 768]},
    {"op": "groupnorm_backward", "dtype": "f32", "shape": [4, 32, 8, 8], "groups": 8, "layout": "nhwc"},
    {"op": "batchnorm_train", "dtype": "f16", "shape": [8, 24, 7, 7]},
    {"op": "softmax", "dtype": "f32", "shape": [100, 48], "dims": 0},
    {"op": "reduce", "name": "max", "dtype": "f32", "shape": [100, 48], "dims": [0, 1]},
    {"op": "add", "dtype": "f16", "shape": [64, 40], "other": "transposed"},
    {"op": "add", "dtype": "f16", "shape": [64, 40], "other": [64, 1]},
    {"op": "permute", "dtype": "f32", "shape": [6, 10, 12], "order": [1, 2, 0]},
]
COUNTS = [
    *range(10),
    16,
    17,
    63,
    64,
    131,
    132,
    133,
    265,
    1000,
    4096,
    65537,
    2**21 + 1,
    2**26,
    2**31,
    2**33 + 5,
]
FUNCTION, DEVICE = cuda.CUfunction_attribute, cuda.CUdevice_attribute
STATIC_SHARED, ALL_SHARED = 0, 227 << 10
ATTRIBUTE, ATTRIBUTE_BYTES = cuda.CUlaunchAttributeID, 72


def put(address, value, kind=ctypes.c_int):
    kind.from_address(address).value = value


def word_at(address):
    return ctypes.c_void_p.from_address(address).value


class Driver:
    """Holds the calls to CUDA's rules, reading their structs and constants through NVIDIA's own bindings."""

    def __init__(self, library):
        self.thread, self.faults, self.launches = threading.local(), [], []
        self.modules, self.functions, self.failing = [], [], None
        self.sizes = {}  # of each kernel's arguments
        self.units = 132
        self.cooperative = []  # the symbols of such launches
        self.early = []  # and of those that may start before their predecessor ends
        self.hook = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_long] * 4)(self.dispatch)
        ctypes.c_void_p.in_dll(library, "hook").value = ctypes.cast(self.hook, ctypes.c_void_p).value

    def dispatch(self, name, *words):
        if name.decode() == self.failing:
            return 2
        try:
            self.serve(name.decode(), *words)
        except Exception as error:
            self.faults.append(repr(error))
            return 999
        return 0

    def serve(self, name, a, b, c, d):
        context, low = getattr(self.thread, "context", 0), 0xFFFFFFFF
        if name == "cuCtxGetCurrent":
            put(a, context, ctypes.c_void_p)
        elif name == "cuDevicePrimaryCtxRetain":
            put(a, 1, ctypes.c_void_p)
        elif name == "cuCtxSetCurrent":
            self.thread.context = a
        elif name == "cuCtxGetId":
            put(b, a, ctypes.c_uint64)
        elif name == "cuOccupancyMaxActiveBlocksPerMultiprocessor":
            put(a, 4)
        elif name == "cuDeviceGetAttribute" and b & low == DEVICE.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
            put(a, self.units)
        elif name == "cuDeviceGetAttribute":
            assert b & low == DEVICE.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
            put(a, ALL_SHARED)
        elif name == "cuFuncGetAttribute":
            assert b & low == FUNCTION.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
            put(a, STATIC_SHARED)
        elif name == "cuModuleLoadData":
            self.modules.append((context, ctypes.string_at(b).decode()))
            put(a, len(self.modules), ctypes.c_void_p)
        elif name == "cuModuleGetFunction":
            assert self.modules[b - 1] == (context, ctypes.string_at(c).decode())
            self.functions.append({"module": self.modules[b - 1]})
            put(a, len(self.functions), ctypes.c_void_p)
        elif name == "cuFuncSetAttribute":
            self.functions[a - 1][FUNCTION(b & low)] = c & low
        elif name == "cuLaunchKernelEx":
            self.launch(context, cuda.CUlaunchConfig(_ptr=a), self.functions[b - 1], c)

    def launch(self, context, config, function, parameters):
        cluster = 1
        first = word_at(config.hStream.getPtr() + 8)  # The bindings follow only a pointer that they have set.
        for index in range(config.numAttrs):
            attribute = cuda.CUlaunchAttribute(_ptr=first + index * ATTRIBUTE_BYTES)
            if attribute.id == ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_COOPERATIVE:
                assert attribute.value.cooperative == 1
                self.cooperative.append(function["module"][1])
            elif attribute.id == ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
                assert attribute.value.programmaticStreamSerializationAllowed == 1
                self.early.append(function["module"][1])
            else:
                assert attribute.id == ATTRIBUTE.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
                sides = attribute.value.clusterDim
                cluster = sides.x * sides.y * sides.z
        assert function["module"][0] == context
        assert config.sharedMemBytes <= function[FUNCTION.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES]
        assert cluster <= 8 or function[FUNCTION.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED]
        grid = (config.gridDimX, config.gridDimY, config.gridDimZ)
        shape = (grid, config.blockDimX * config.blockDimY * config.blockDimZ, config.sharedMemBytes, cluster)
        symbol = function["module"][1]
        arguments = ctypes.string_at(word_at(parameters), self.sizes.get(symbol, 0))
        self.launches.append((symbol, *shape, int(config.hStream), arguments))


def on_stand_in(rows, registry, folder, tail=b""):
    """No compiler is needed to compare launches, so an instance's code is its symbol, and then `tail`."""
    registry.code = lambda instance: instance.symbol.encode() + tail
    exported = Exported(rows, registry, folder, Path(__file__).with_name("cuda_stand_in.c"))
    return exported, Driver(exported.library)


def planned(registry, function, problem):
    """Python's tasks with the function's instances; None where they cannot run."""
    chosen = {task.instance.op: task.instance for task in function.usual.tasks}
    tasks = []
    for part in filter(None, (problem, problem.second_reduction)):
        if not any(part.tensors[o.name].size for o in part.outputs if o.spans != "weights"):
            continue
        instance = chosen.get(part.op)
        if not (instance and instance.supports(part)):
            if problem.tensors[problem.operator.lead.name].shape[0] > 1:
                return None
            instance = registry.select(part)
        tasks = tasks_for(problem, [part], [instance]) + tasks
        if instance.recipe.sums_weights:
            break
    return tasks


def compare(exported, driver, registry, counts):
    """Returns the launches that were compared, and how many calls were refused."""
    seen, refused = [], 0
    for function, listed in zip(exported.functions, exported.workloads, strict=True):
        for count in (*counts, function.most_rows):
            where = f"{function.name} with {count} rows"
            try:
                problem = problem_of(with_rows(listed, count))
                tasks = planned(registry, function, problem) if count <= function.most_rows else None
            except ckgen.CkgenError:
                tasks = None
            addresses = {o.name: (index + 1) << 58 for index, o in enumerate(listed.problem.operands)}
            scalars = {name: 0.25 + index for index, name in enumerate(listed.problem.scalars)}
            expected = []
            for part in tasks or ():
                recipe = part.instance.recipe
                pointers = [
                    addresses[name] if name in part.problem.tensors else 0 for name in recipe.pointers
                ]
                head = part.head.pack(*pointers, 4096, *(scalars[name] for name in recipe.scalars))
                for g in part.launches:
                    driver.sizes[part.instance.symbol] = len(g.arguments)
                    shape = (g.grid, g.block, g.shared_bytes, g.cluster)
                    expected.append((part.instance.symbol, *shape, 77, head + g.arguments[len(head) :]))
            size = None if tasks is None else max((part.workspace_bytes for part in tasks), default=0)
            assert exported.workspace_size(function, count) == size, where
            driver.launches.clear()
            status = exported.call(function, count, addresses.values(), scalars.values(), 4096, size or 0, 77)
            assert not driver.faults
            assert status == (UNSUPPORTED_SIZE if tasks is None else OK), where
            assert driver.launches == expected, where
            seen += expected
            refused += tasks is None
    return seen, refused


def test_launches_are_pythons_at_every_count(tmp_path):
    plain = (
        w for w in read_workloads(WORKLOADS) if not w.problem.operator.lead.is_table
    )  # as with_rows needs
    listed = {name_of(w, opening_of(w)): w.row for w in (*plain, *map(workload, MORE))}
    registry = ckgen.Registry.from_yaml(target="sm_90")
    seen, refused = compare(*on_stand_in(listed.values(), registry, tmp_path), registry, COUNTS)
    assert 0 < refused < len(listed) * len(COUNTS) // 4
    assert any(grid[1] > 1 for _, grid, *_ in seen), "no grid was folded"
    assert any(cluster > 1 for *_, cluster, _, _ in seen), "no launch had a cluster"


def test_a_resident_launch_is_cooperative_or_else_made_in_phases(tmp_path):
    instance = ckgen.instance("softmax", "column", "f16", Resident=1)
    registry = ckgen.Registry.from_instances([instance], "sm_90")
    row = {"op": "softmax", "dtype": "f16", "shape": [100_000, 64], "dims": 0}
    exported, driver = on_stand_in([row], registry, tmp_path)
    (function,) = exported.functions
    (task,) = registry.plan(problem_of(row)).tasks
    driver.sizes[instance.symbol] = task.head.size + 8
    pointers = [(index + 1) << 30 for index in range(len(function.tensors))]

    def steps():
        driver.launches.clear()
        scalars = function.scalars.values()
        assert exported.call(function, 100_000, pointers, scalars, 4096, task.workspace_bytes, 0) == OK
        return [int.from_bytes(launch[-1][-8:], "little", signed=True) for launch in driver.launches]

    assert steps() == [0] and driver.cooperative == [instance.symbol]
    driver.units = 16
    assert steps() == [~0, ~1, ~2] and len(driver.cooperative) == 1


@pytest.fixture
def arithmetic(monkeypatch):
    """A registry for an operator whose recipe uses every function, on both sides of zero."""
    texts = """
        d // 3; 7 // where(d, d, 1); d % 3; d % -3; cdiv(d, 4); cdiv(d, -4); abs(d); -d; d - -1; gcd(d, -12);
        pow2_up(d); pow2_down(d); min(d, 2) ** 3; max(d, 0); not d; d and 5; 0 or d; where(d, 100 // d, 9);
        d == 0 or 50 % d; where(rows > 0, 1, 1 // (BlockSize - 64)); 1 < d <= 4; (d > 0) * 2000000000 * 4;
        d != 1; d >= 1; x.shape[0] * x.strides[0]; extent; d * (7 / 2 > 3)
    """
    recipe = Recipe(
        (Step("rows"), Step("d", when="d > 0")),
        {f"word{index}": text for index, text in enumerate(texts.split(";"))},
        (Rule("rows != 8"),),
        values={"d": "rows - 6"},
        workspace="rows % 5 * 16",
    )
    kernel = Kernel("none", (Parameter("BlockSize", "b", "64"),), (), recipe)
    operands = (Operand("x"), Operand("y", output=True))
    operator = Operator("sums", "none", operands, lambda x: Space(x.shape, (1,)), dict, ("sums",))
    monkeypatch.setitem(KERNELS, "sums", lambda signature: kernel)
    monkeypatch.setitem(DEFINITIONS, "sums", hand_written(operator))
    return ckgen.Registry.from_instances([ckgen.instance("sums", "sums", "f32")], "sm_90")


SUMS = [{"op": "sums", "dtype": "f32", "shape": [4, 10]}]


def test_the_arithmetic_is_pythons(arithmetic, tmp_path):
    exported, driver = on_stand_in(SUMS, arithmetic, tmp_path)
    assert compare(exported, driver, arithmetic, range(40))[1] == 2  # 8 rows, and more blocks than a grid has
    assert exported.workspace_size(exported.functions[0], 8) is None
    assert exported.error == "cannot run 8 rows: sums_sums_f32 needs rows != 8"


@pytest.mark.parametrize("awaits", [False, True])
def test_only_a_kernel_that_awaits_its_predecessor_starts_early(arithmetic, tmp_path, awaits):
    exported, driver = on_stand_in(SUMS, arithmetic, tmp_path, b"\0ckgen_awaits_predecessor" * awaits)
    assert exported.call(exported.functions[0], 5, (1024, 2048), (), 0, 0) == OK
    assert len(driver.early) == awaits


def test_each_context_loads_once_and_a_failed_load_is_tried_again(arithmetic, tmp_path):
    exported, driver = on_stand_in(SUMS, arithmetic, tmp_path)
    driver.failing = "cuModuleGetFunction"
    assert exported.library.k_load() == DRIVER_ERROR
    assert exported.error == "cuModuleGetFunction failed with error 2"
    driver.failing = None

    def run(context):
        driver.thread.context = context  # with 0, the thread has none
        return exported.call(exported.functions[0], 5, (1024, 2048), (), 0, 0)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(run, [0, 1, 2, 3] * 10)) == {OK}, driver.faults
    assert sorted(context for context, _ in driver.modules) == [1, 2, 3]
    assert len(driver.launches) == 40
