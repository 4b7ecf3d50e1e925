# Problems on which ckgen is known to be slow. docs/performance.md gives the cause for each set.
version: 2
formulas:
  costly_steps:
    inputs: {x: all, z: all}
    outputs: {y: x}
    body: h = gelu(x) * tanh(z); c = h - mean(h); y = silu(c / (mean(abs(c)) + 1e-3))
  scaled_norm:
    inputs: {x: all, scale: all}
    outputs: {y: x}
    body: y = standardize(x * scale, 1e-5)
workloads:
  - {set: too large to hold, op: batchnorm_train, dtype: f16, shape: [128, 256, 56, 56], layout: nhwc}
  - {set: too large to hold, op: layernorm, dtype: f32, shape: [8, 4194304]}
  - {set: odd lines, op: batchnorm_train, dtype: bf16, shape: [65, 171, 49, 49], layout: nhwc}
  - {set: odd lines, op: scaled_norm, dtype: bf16, shape: [90, 171, 49, 49], dims: 1, operands: {scale: {shape: [90, 171, 1, 1]}}}
  - {set: odd lines, op: reduce, name: sum, dtype: bf16, shape: [4419, 3, 3519], dims: 1}
  - {set: channels-last groups, op: groupnorm, dtype: f16, shape: [16, 320, 64, 64], groups: 32, layout: nhwc}
  - {set: long weights, op: layernorm, dtype: f16, shape: [1335, 50257]}
  - {set: short odd rows, op: layernorm_backward, dtype: bf16, shape: [1500000, 21]}
  - {set: few blocks, op: softmax, dtype: f32, shape: [4, 262144]}
  - {set: instructions, op: costly_steps, dtype: bf16, shape: [8192, 4096]}
  - {set: instructions, op: pool, name: max, dtype: bf16, shape: [128, 64, 56, 56], window: 5, stride: 1, padding: 2, layout: nhwc}
  - {set: channels-first windows, op: pool, name: mean, dtype: bf16, shape: [128, 192, 35, 35], window: 3, stride: 1, padding: 1, layout: nchw}
  - {set: channels-first windows, op: image_to_column, dtype: bf16, shape: [32, 64, 56, 56], window: 3, padding: 1, layout: nchw}
  - {set: transposes with weights, op: batchnorm_infer, dtype: bf16, shape: [80, 384, 44, 44], layout: nhwc, operands: {y: {strides: [743424, 1936, 44, 1]}}}
  - {set: f64, op: softmax, dtype: f64, shape: [3000, 3000]}
  - {set: f64, op: layernorm, dtype: f64, shape: [5000, 1800]}
  - {set: one byte, op: add, dtype: u8, shape: [3813, 275, 56], other: [3813, 1, 56]}
  - {set: one byte, op: permute, dtype: f8e4m3, shape: [191, 88, 2922], order: [2, 1, 0]}
  - {set: one byte, op: softmax, dtype: f8e4m3, shape: [900000, 72], out_dtype: bf16}
  - {set: the wrong tile, op: softmax_backward, dtype: f64, shape: [582, 13961]}
