"""A 1024 x 1024 f16 layernorm from a build, on the best device at hand.

ckgen build instances.yaml && python examples/layernorm.py [BUILD]
"""

import sys

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x = generator.standard_normal((1024, 1024)).astype(np.float16)
gamma, beta = generator.standard_normal((2, 1024)).astype(np.float16)

try:
    tensors, target = [ckgen.to_device(array) for array in (x, gamma, beta)], None
except ckgen.CkgenError as error:
    print(f"Running on the CPU back end, since {error}.")
    tensors, target = (
        [ckgen.to_device(array, target="cpu-wave64") for array in (x, gamma, beta)],
        "cpu-wave64",
    )

try:
    registry = ckgen.Registry.load(sys.argv[1] if sys.argv[1:] else "build", target)
except ckgen.CkgenError as error:
    if target is None:
        sys.exit(str(error))
    print(f"Compiling on demand, since {error}.")
    registry = ckgen.Registry.from_yaml(target=target)

plan = registry.plan(ckgen.problem("layernorm", *tensors, eps=1e-4))
y = plan(*tensors).numpy()

np.testing.assert_allclose(y, ckgen.reference("layernorm", x, gamma, beta, eps=1e-4), rtol=1e-3, atol=1e-3)
print(f"layernorm is right: {plan.instance.name} on {registry.device_name}")
