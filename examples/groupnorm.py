"""A diffusion model's groupnorm: channels last, with a fused swish."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x = generator.standard_normal((2, 16, 16, 320)).astype(np.float16)
gamma, beta = generator.standard_normal((2, 320)).astype(np.float16)

y = ckgen.groupnorm(x, 32, gamma, beta, channel_dim=-1, epilogue="swish")

right = ckgen.reference("groupnorm", x, 32, gamma, beta, channel_dim=-1, epilogue="swish")
np.testing.assert_allclose(y, right, rtol=1e-3, atol=1e-3)
print("groupnorm is right")
