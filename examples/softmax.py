"""Softmax of causally masked attention scores."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
scores = generator.standard_normal((4, 64, 64), np.float32)
scores[:, ~np.tri(64, dtype=bool)] = -np.inf

weights = ckgen.softmax(scores)

np.testing.assert_allclose(weights, ckgen.reference("softmax", scores), rtol=1e-5)
print("softmax is right")
