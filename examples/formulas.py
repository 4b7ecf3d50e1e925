"""Three fused operators as formulas. With PyTorch or CuPy tensors, the same calls run on their GPU."""

import numpy as np

import ckgen

smoothquant = ckgen.formula(
    "smoothquant",
    inputs={"x": "all", "smooth": "weights"},
    outputs={"q": "i8", "scale": "f32"},
    body="""
        y = x * smooth
        scale = max(max(abs(y)) / largest(q), 1e-10)
        q = y / scale
    """,
)
gated_rmsnorm = ckgen.formula(
    "gated_rmsnorm",
    inputs={"x": "all", "z": "all", "w": "weights"},
    params={"eps": 1e-6},
    outputs={"y": "x"},
    body="y = x * rsqrt(mean(x * x) + eps) * w * silu(z)",
)
clamped_gate = ckgen.formula(  # GPT-OSS's
    "clamped_gate",
    inputs={"x": "all"},
    params={"limit": 7.0},
    outputs={"y": "x"},
    body="""
        g = min(x.even, limit)
        y = (clamp(x.odd, -limit, limit) + 1) * g * sigmoid(1.702 * g)
    """,
)

random = np.random.default_rng(0)
x, z = 4 * random.standard_normal((2, 16, 512), np.float32)
w = random.random(512, np.float32)

q, scale = smoothquant(x, w)
assert abs(q - x * w / scale[:, None]).max() <= 0.501
assert (abs(q).max(1) == 127).all()

normalized = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6)
np.testing.assert_allclose(gated_rmsnorm(x, z, w), normalized * w * z / (1 + np.exp(-z)), rtol=1e-5)

gate, up = x[:, 0::2], x[:, 1::2]
g = np.minimum(gate, 7)
np.testing.assert_allclose(clamped_gate(x), (up.clip(-7, 7) + 1) * g / (1 + np.exp(-1.702 * g)), rtol=1e-5)
print("formulas is right")
