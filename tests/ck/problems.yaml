# The problems of Composable Kernel's (CK's) tests and examples, i8 aside, as workload rows.
#
# The numbers are from https://github.com/ROCm/composable_kernel at commit 8e22e1ae31 and earlier, which is
# copyright Advanced Micro Devices, Inc., under the MIT licence.
#
# A group stands for every combination of the lists under `each`, added to `row`. A list named `case` holds
# several keys of a row at once. `inputs` has CK's distributions: uniform from low to high, integers from
# low to high inclusive, or normal with a mean and a deviation.
softmax:
  - &softmax
    instances: ck
    row: {op: softmax}
    inputs: {x: [integers, -5, 4], y: [integers, -5, 4]}
    each:
      dtype: &two [f16, f32]
      shape: [1x8x128, 2x128x1024, 3x9x1032, 4x4x2048, 8x1x8192]
      dims: [2, [1, 2]]
      case: [{alpha: 1, beta: 0}, {alpha: 1, beta: 1}, {alpha: 0, beta: 1}, {alpha: 2, beta: 2}]
  - &ranks
    <<: *softmax
    inputs: {x: [integers, -5, 5], y: [integers, -5, 5]}
    each: &rank3
      dtype: *two
      shape: [2x128x1024, 4x16x8448, 128x128x64]
      dims: [0, 1, 2, [0, 1], [0, 2], [1, 2], [0, 1, 2]]
      case: [{alpha: 2, beta: 0}, {alpha: 0, beta: 2}, {alpha: 2, beta: 2}]
  - {<<: *ranks, each: {<<: *rank3, shape: [3x63x1032], dims: [1, 2]}}
  - {<<: *ranks, each: {<<: *rank3, shape: [1x3x63x1032], dims: [2, 3]}}
  - <<: *ranks
    each:
      <<: *rank3
      shape: [1x2x128x1024, 2x4x16x8448, 1x128x128x64]
      dims: [0, 1, 2, 3, [0, 1], [0, 2], [0, 3], [1, 3], [2, 3], [0, 1, 2], [0, 1, 2, 3]]

layernorm:
  - &layernorm
    instances: ck
    row: {op: layernorm, eps: 1.0e-4, save_stats: true}
    inputs: &forward {x: &unit [uniform, 0, 1], gamma: &centred [uniform, -0.5, 0.5], beta: *centred}
    each:
      case: [&f16 {dtype: f16, stats_dtype: f16}, {dtype: f32}]
      shape: &matrices [4x256, 8x511, 9x1032, 4x2048, 1x8192, 4000x2000]
  - {<<: *layernorm, each: {case: [*f16], shape: [1x1x1x1, 7x7x7x7, 256x16x16x8], dims: [[1, 2, 3]]}}
  - <<: *layernorm
    instances: seed
    inputs: {x: *unit, gamma: *unit, beta: *unit}
    each: {dtype: [f16], shape: [1024x1024]}

groupnorm:  # CK's [N, H, W, G, C] is [N, H, W, G * C]
  - &groupnorm
    instances: ck
    row: {op: groupnorm, dtype: f32, channel_dim: -1, eps: 1.0e-6, save_stats: true}
    inputs: *forward
    each:
      case: &groups
        - {shape: 1x1x1x1, groups: 1}
        - {shape: 1x2x3x20, groups: 4}
        - {shape: 256x9x9x81, groups: 9}
        - {shape: 1x64x64x320, groups: 32}
        - {shape: 1x32x32x640, groups: 32}
        - {shape: 1x16x16x1280, groups: 32}
  - {<<: *groupnorm, each: {dtype: [f16], stats_dtype: [f16], case: *groups}}
  - {<<: *groupnorm, each: {case: [*f16], groups: [32], shape: [2x32x32x960, 2x32x32x1280]}}

batchnorm_infer:
  - instances: ck
    row: {op: batchnorm_infer, eps: &epsilon 1.1920928955078125e-7}
    inputs:
      x: &standard [normal, 0, 1]
      mean: [normal, 0, 0.04]
      variance: [normal, 1, 0.04]
      scale: &signed [uniform, -1, 1]
      bias: *signed
    each:
      dtype: &four [f16, bf16, f32, f64]
      shape: [128x16x3x1024, 128x16x6x512, 4x4x4x4, 32x32x32x32]
      channel_dims: [1, 3]

elementwise:
  - {instances: seed, row: {op: add, dtype: f16, shape: 4x16x32x32}, inputs: {a: *unit, b: *unit}, each: {}}

permute_scale:
  - instances: ck
    row: {op: scale, scale: 2}
    inputs: {x: *unit}
    each:
      dtype: *two
      case:
        - {shape: [16]}
        - {shape: [16], operands: {y: {strides: [2]}}}
        - {shape: 8x16, operands: {y: {strides: [1, 8]}}}
        - {shape: 8x16, strides: [1, 8], operands: {y: {strides: [16, 1]}}}
        - {shape: 8x2x8, operands: {y: {strides: [1, 8, 16]}}}
        - {shape: 8x2x8, strides: [1, 8, 16], operands: {y: {strides: [16, 8, 1]}}}
        - {shape: 8x2x3x8, operands: {y: {strides: [1, 8, 16, 48]}}}
        - {shape: 8x2x3x8, strides: [1, 8, 16, 48], operands: {y: {strides: [48, 24, 8, 1]}}}
        - {shape: 8x2x3x4x8, operands: {y: {strides: [1, 8, 16, 48, 192]}}}
        - {shape: 8x2x3x4x8, strides: [1, 8, 16, 48, 192], operands: {y: {strides: [192, 96, 32, 8, 1]}}}
        - {shape: 8x2x3x4x5x8, operands: {y: {strides: [1, 8, 16, 48, 192, 960]}}}
        - shape: 8x2x3x4x5x8
          strides: [1, 8, 16, 48, 192, 960]
          operands: {y: {strides: [960, 480, 160, 40, 8, 1]}}
        - {shape: [1]}
        - {shape: 1x1}
        - {shape: 1x1x1}
        - {shape: 1x1x1x1}
        - {shape: 1x1x1x1x1}
        - {shape: 1x1x1x1x1x1}

transpose:  # NCDHW to NDHWC
  - instances: ck
    row: {op: pass_through}
    inputs: {x: *unit}
    each:
      dtype: *two
      case:
        - {shape: 4x16x16x32x5, operands: {y: {strides: [40960, 1, 2560, 80, 16]}}}
        - {shape: 8x16x16x32x8, operands: {y: {strides: [65536, 1, 4096, 128, 16]}}}

# CK tests dx, then dgamma and dbeta, each with random statistics.
layernorm_backward:
  - &data
    instances: shipped
    row: {op: layernorm_backward, dtype: f32, weight_gradients: false}
    inputs: &backward {dy: *unit, x: *unit, gamma: *centred, mean: *centred, inv_std: *centred}
    each: {shape: *matrices}
  - &weights
    <<: *data
    row: {op: layernorm_backward, dtype: f32}
    inputs: {<<: *backward, inv_std: [uniform, 0, 0.5]}

groupnorm_backward:
  - <<: *data
    row: {op: groupnorm_backward, dtype: f32, channel_dim: -1, beta: false, weight_gradients: false}
    each: {case: *groups}
  - {<<: *weights, row: {op: groupnorm_backward, dtype: f32, channel_dim: -1, beta: false}, each: {case: *groups}}

elementwise_layernorm:
  - instances: shipped
    row: {op: layernorm, dtype: f16, residual: true, eps: 1.0e-4}
    inputs: {<<: *forward, residual: *unit}
    each: {shape: [1x1, 25x16, 39x777, 100x200, 1024x1024, 12288x2048, 4096x8192]}

batchnorm_train:
  - &train
    instances: shipped
    row: {op: batchnorm_train, eps: *epsilon, running_mean: true, running_variance: true, save_stats: true}
    inputs:
      x: *standard
      scale: *signed
      bias: *signed
      running_mean: [normal, 0, 0.04]
      running_variance: [normal, 1, 0.04]
    each:
      dtype: *four
      shape: &batches [128x16x3x1024, 128x16x6x512, 1x1x1x1, 4x4x4x4, 32x32x32x32]
      channel_dims: [1, 3]
  - {<<: *train, row: {op: batchnorm_train, eps: *epsilon}, inputs: {x: *signed, scale: *signed, bias: *signed}}

batchnorm_backward:  # the gradients are never narrow; ckgen always takes saved statistics
  - instances: shipped
    row: {op: batchnorm_backward}
    inputs:
      dy: [uniform, -0.2, 0.2]
      x: *standard
      scale: *centred
      mean: [normal, 0, 1.0e-4]
      inv_std: [normal, 1, 5.0e-5]
    each:
      case:
        - {dtype: f32}
        - {dtype: f64}
        - dtype: f16
          operands: &wide {dy: {dtype: f32}, dx: {dtype: f32}, dscale: {dtype: f32}, dbias: {dtype: f32}}
        - {dtype: bf16, operands: *wide}
      shape: *batches
      channel_dims: [1, 3]

reduce:
  - &reduce
    instances: shipped
    row: {op: reduce, shape: 64x4x280x82}
    inputs: {x: [integers, -5, 4]}
    each:
      name: [amax, min, max]
      dtype: *four
      dims: &axes [0, 1, 2, 3, [0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3], [0, 1, 2, 3]]
  # Those that CK's profiling scripts validate.
  - <<: *reduce
    each:
      dtype: [f32]
      case: &validated [{name: sum}, {name: mean}, {name: min, indices: true}, {name: amax, indices: true}]
      dims: *axes
  - {<<: *reduce, each: {dtype: [f32], case: *validated, shape: [256x22960, 4x1469440], dims: [0, 1]}}
  - {<<: *reduce, each: {dtype: [f32], name: [min, amax], shape: [256x22960, 4x1469440], dims: [0, 1]}}
