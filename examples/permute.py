"""From channels first to channels last, as a dense tensor."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x = generator.standard_normal((2, 64, 16, 16), np.float32)

y = ckgen.permute(x, (0, 2, 3, 1))

assert y.flags.c_contiguous
np.testing.assert_array_equal(y, ckgen.reference("permute", x, (0, 2, 3, 1)))
print("permute is right")
