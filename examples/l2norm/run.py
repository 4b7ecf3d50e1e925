"""python examples/l2norm/run.py"""

from pathlib import Path

import numpy as np

import ckgen


def main():
    registry = ckgen.Registry.from_yaml(Path(__file__).with_name("instances.yaml"), target="cpu-wave64")
    ckgen.use(registry)
    x = np.random.default_rng(0).standard_normal((64, 768), np.float32)

    y = ckgen.call("l2norm", x)
    np.testing.assert_allclose(y, x / np.linalg.norm(x, axis=1, keepdims=True), rtol=1e-5, atol=1e-5)

    plan = registry.plan(ckgen.problem("l2norm", x, dims=0, save_norm=True))
    y, norm = plan(x)
    np.testing.assert_allclose(norm, np.linalg.norm(x, axis=0), rtol=1e-5)
    print(f"l2norm is right; down the columns it ran {plan.instance.name}")


if __name__ == "__main__":  # `operators: [.]` imports every file of this folder
    main()
