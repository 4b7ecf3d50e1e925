"""A training step that updates the running statistics, then inference with them."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
x = generator.standard_normal((8, 16, 8, 8), np.float32)
scale, bias = generator.standard_normal((2, 16), np.float32)
mean, variance = np.zeros(16, np.float32), np.ones(16, np.float32)

trained = ckgen.batchnorm_train(x, scale, bias, running_mean=mean, running_variance=variance)
inferred = ckgen.batchnorm_infer(x, mean, variance, scale, bias)

np.testing.assert_allclose(trained, ckgen.reference("batchnorm_train", x, scale, bias), rtol=1e-5, atol=1e-5)
np.testing.assert_allclose(mean, 0.1 * x.mean((0, 2, 3)), atol=1e-6)
right = ckgen.reference("batchnorm_infer", x, mean, variance, scale, bias)
np.testing.assert_allclose(inferred, right, rtol=1e-5, atol=1e-5)
print("batchnorm is right")
