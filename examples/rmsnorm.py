"""A transformer's residual add and RMSnorm in one pass, in place."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x, residual = generator.standard_normal((2, 16, 4096), np.float32)
gamma = generator.standard_normal(4096, np.float32)
right_y, right_sum = ckgen.reference("rmsnorm", x, gamma, residual=residual)

ckgen.rmsnorm(x, gamma, residual=residual, out=(x, residual))

np.testing.assert_allclose(x, right_y, rtol=1e-5, atol=1e-5)
np.testing.assert_array_equal(residual, right_sum)
print("rmsnorm is right")
