"""python examples/l2norm/run.py"""

import numpy as np

import ckgen


def main():
    import l2norm  # noqa: F401  Importing it registers the operator, which then has every shipped tile.

    rng = np.random.default_rng(0)
    for shape in (64, 768), (64, 1023), (2, 100_000):
        x = rng.standard_normal(shape, np.float32)
        y = ckgen.call("l2norm", x)
        np.testing.assert_allclose(y, x / np.linalg.norm(x, axis=1, keepdims=True), rtol=1e-5, atol=1e-5)

    y, norm = ckgen.call("l2norm", x, dims=0, save_norm=True)
    np.testing.assert_allclose(norm, np.linalg.norm(x, axis=0), rtol=1e-5)
    print("l2norm is right")


if __name__ == "__main__":  # `operators: [.]` imports every file of this folder
    main()
