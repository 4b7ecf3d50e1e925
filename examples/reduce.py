"""The best token of each row of logits, and its score."""

import numpy as np

import ckgen

generator = np.random.default_rng(0)
logits = generator.standard_normal((4, 50257), np.float32)

scores, tokens = ckgen.reduce("max", logits, -1, indices=True)

right_scores, right_tokens = ckgen.reference("reduce", "max", logits, -1, indices=True)
np.testing.assert_array_equal(scores, right_scores)
np.testing.assert_array_equal(tokens, right_tokens)
print("reduce is right")
