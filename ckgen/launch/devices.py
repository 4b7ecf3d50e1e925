"""Whether the device that holds a call's tensors can make a plan's launches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ckgen.backends import as_found, chips, for_dlpack, resolve
from ckgen.errors import CkgenError, InputError
from ckgen.kernels.launches import Task
from ckgen.language.integers.symbols import Number
from ckgen.tensors import HOST, Place


def target_of(place: Place) -> str:
    """The target of the device that holds a tensor."""
    if place == HOST:
        return "cpu-wave64"
    for device in for_dlpack(place[0]).devices():
        if device.index == place[1]:
            return device.target
    raise CkgenError(f"a tensor is on GPU {place[1]}, which ckgen cannot reach; `ckgen doctor` says why")


def name_of(place: Place) -> str:
    return "the CPU" if place == HOST else f"GPU {place[1]}"


class Demand(NamedTuple):
    """What a launch needs of something that the device has less of than the plan counted on."""

    what: str
    needed: Number
    limit: int


def demands(tasks: Sequence[Task], place: Place) -> Iterator[Demand]:
    if place == HOST:
        return
    present = as_found(target_of(place))
    for task in tasks:
        planned = task.instance.constants
        for launch in task.launches:
            if present.shared_per_block < planned["shared_per_block"]:
                yield Demand("bytes of shared memory", launch.shared_bytes, present.shared_per_block)
            if present.cluster_size < planned["cluster_size"]:
                yield Demand("blocks in a cluster", launch.cluster, present.cluster_size)


def check_device(tasks: Sequence[Task], operand: str, place: Place) -> None:
    backend, target = resolve(str(tasks[-1].instance.target))
    is_own_memory = place[0] == backend.dlpack_device
    if not is_own_memory or (place != HOST and not chips.runs_on(target.name, target_of(place))):
        raise InputError(f"{operand} is on {name_of(place)}, but the plan is for {target.name}")
    for what, needed, limit in demands(tasks, place):
        if needed > limit:
            raise InputError(
                f"the plan for {target.name} needs {needed} {what}, and {name_of(place)} allows {limit}; "
                f"make a registry for {target_of(place)} once the GPU is in use"
            )
