"""What an instance's machine code uses of its chip, when launched on a problem typical of it."""

from ckgen.backends import machine_code, resolve
from ckgen.checks.samples import typical
from ckgen.errors import CkgenError
from ckgen.kernels.instances import Instance
from ckgen.kernels.launches import launches_of


def resources(instance: Instance, code: bytes) -> machine_code.Resources:
    if not (problem := typical(instance)):
        raise CkgenError(f"{instance.name} supports none of the problems drawn for it")
    launch = launches_of(instance, problem)[0][0]
    target = resolve(str(instance.target))[1]
    return machine_code.resources_of(code, instance.symbol, target, launch.block, launch.shared_bytes)
