# Problems recorded through CKGEN_RECORD.
version: 2
functors:
  lift: {inputs: [x], expr: ['max(x, least) * x'], params: {least: -0.5}}
  blend: {inputs: [a, b], expr: [a * sigmoid(slope * b)], params: {slope: 1.0}}
  cube: {inputs: [x], expr: [x * x * x], derivative: 3 * x * x}
formulas:
  gated_norm: {inputs: {x: all, z: all, w: weights}, outputs: {y: x, r: f32}, body: 'r = sqrt(mean(x * x) + eps); y = standardize(x, eps) / r * w * lift(z)', params: {eps: 1.0e-06}}
  blend_8186d6cb: {inputs: {in0_8186d6cb: all, in1_8186d6cb: all}, outputs: {out0_8186d6cb: in0_8186d6cb}, body: "a = in0_8186d6cb\nb = in1_8186d6cb\nslope = parameter0_8186d6cb\nout0_8186d6cb = where(1, a * sigmoid(slope * b), in0_8186d6cb)", params: {parameter0_8186d6cb: 0.0}}
  cube_1ba97079: {inputs: {in0_1ba97079: all, seed_1ba97079: all}, outputs: {out0_1ba97079: in0_1ba97079}, body: "x = in0_1ba97079\nout0_1ba97079 = where(1, seed_1ba97079 * (3 * x * x), in0_1ba97079)"}
  multiply_7a2ae175: {inputs: {in0_7a2ae175: all, in1_7a2ae175: all}, outputs: {out0_7a2ae175: in0_7a2ae175}, body: "a = in0_7a2ae175\nb = in1_7a2ae175\nout0_7a2ae175 = where(1, a * b, in0_7a2ae175)"}
  traced_c90f71c160bc: {inputs: {in0: all, in1: weights}, outputs: {out0: f32}, body: "t0 = in0\nt1 = in1\nt2 = abs(t0)\nt3 = sum(t2)\nt4 = t0 / t3\nt5 = t4 * t1\nout0 = t5"}
workloads:
  - {op: gated_norm, dtype: f32, shape: [12, 32]}
  - {op: gated_norm, functor: backward_10_ddt, dtype: f32, shape: [12, 32]}
  - {op: reduce, name: sum, dtype: f32, shape: [12, 32], dims: [0], keepdims: false}
  - {op: blend, dtype: f32, shape: [12, 32], other: [32]}
  - {op: blend_8186d6cb, functor: backward_1_dt, dtype: f32, shape: [12, 32], operands: {in1_8186d6cb: {shape: [32]}}}
  - {op: cube, dtype: f32, shape: [12, 32]}
  - {op: cube_1ba97079, dtype: f32, shape: [12, 32]}
  - {op: multiply_7a2ae175, functor: backward_1_dd, dtype: f32, shape: [12, 32]}
  - {op: rmsnorm, dtype: f32, shape: [12, 32], dims: -1, save_stats: false, epilogue: lift}
  - {op: rmsnorm, functor: plain_backward_10_dtn, dtype: f32, shape: [12, 32]}
  - {op: layernorm, functor: add_backward_1100_dttd, dtype: f32, shape: [12, 32]}
  - {op: softmax, functor: scaled_backward_1_d, dtype: f32, shape: [12, 32]}
  - {op: rmsnorm, functor: add_qgroup16, dtype: f32, shape: [12, 32], dims: -1, save_stats: false, out_dtype: i8}
  - {op: gated, functor: halves_backward_1_dn, dtype: f32, shape: [12, 32], epilogue: gelu}
  - {op: softmax, dtype: f32, shape: [12, 32], dims: -1}
  - {op: rmsnorm, dtype: f32, shape: [12, 32], dims: -1, save_stats: true}
  - {op: rmsnorm_backward, dtype: f32, shape: [12, 32], dims: -1, weight_gradients: true}
  - {op: softmax_backward, dtype: f32, shape: [12, 32], dims: -1}
  - {op: reduce, name: norm2, dtype: f32, shape: [12, 32], dims: -1, keepdims: false, indices: false}
  - {op: layernorm, dtype: f32, shape: [12, 32], dims: -1, save_stats: true, epilogue: relu, beta: false}
  - {op: layernorm, functor: activated_backward_100_dtnn, dtype: f32, shape: [12, 32], dims: -1, save_stats: true, epilogue: relu, beta: false}
  - {op: traced_c90f71c160bc, dtype: f32, shape: [12, 32], dims: [1]}
  - {op: traced_c90f71c160bc, functor: backward_1_dt, dtype: f32, shape: [12, 32], dims: [1]}
