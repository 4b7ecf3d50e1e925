"""Layernorm's gradients, from the statistics that its forward pass saved."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x, dy = generator.standard_normal((2, 16, 768), np.float32)
gamma, beta = generator.standard_normal((2, 768), np.float32)

y, mean, inv_std = ckgen.layernorm(x, gamma, beta, save_stats=True)
dx, dgamma, dbeta = ckgen.layernorm_backward(dy, x, mean, inv_std, gamma)

rights = ckgen.reference("layernorm_backward", dy, x, mean, inv_std, gamma)
for gradient, right in zip((dx, dgamma, dbeta), rights, strict=True):
    np.testing.assert_allclose(gradient, right, rtol=1e-5, atol=1e-5)
print("backward is right")
