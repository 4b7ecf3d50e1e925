"""A functor with parameters, over inputs that broadcast."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
a = generator.standard_normal((4, 32, 64), np.float32)
b = generator.standard_normal((32, 1), np.float32)

y = ckgen.elementwise("bilinear", a, b, alpha=2.0, beta=-0.5)

np.testing.assert_allclose(y, ckgen.reference("bilinear", a, b, alpha=2.0, beta=-0.5), rtol=1e-5, atol=1e-5)
print("elementwise is right")
