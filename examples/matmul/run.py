"""python examples/matmul/run.py"""

from pathlib import Path

import numpy as np

import ckgen


def main():
    registry = ckgen.Registry.from_yaml(Path(__file__).with_name("instances.yaml"), target="cpu-wave64")
    ckgen.use(registry)
    random = np.random.default_rng(0)
    a, b = random.random((100, 50), np.float32), random.random((50, 70), np.float32)

    np.testing.assert_allclose(ckgen.call("matmul", a, b, alpha=2.0), 2 * a @ b, rtol=1e-5)
    print("matmul is right")

    chosen = registry.select(ckgen.problem("matmul", a, b))
    print(chosen.why_not(ckgen.problem("matmul", a, np.asfortranarray(b))))


if __name__ == "__main__":  # `operators: [.]` imports every file of this folder
    main()
