"""A fused SwiGLU from one line. With PyTorch or CuPy tensors, the same calls run on their GPU."""

import numpy as np

import ckgen

ckgen.functor("swiglu", ["a", "b"], "a * sigmoid(slope * a) * b", {"slope": 1.0})

projected = np.random.default_rng(0).standard_normal((64, 2048), np.float32)
gate, up = np.split(projected, 2, axis=1)  # views; nothing is copied

y = ckgen.elementwise("swiglu", gate, up, slope=1.5)

np.testing.assert_allclose(y, gate / (1 + np.exp(-1.5 * gate)) * up, rtol=1e-5, atol=1e-5)
print("swiglu is right")
