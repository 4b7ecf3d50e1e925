# The instances that ckgen ships; docs/yaml.md has the format and docs/kernels.md the parameters.
# A build holds what is listed. The functions also derive every tile of an operator for any other dtype,
# epilogue or functor, so the rarer ones are listed only with a generic tile, which takes any problem.
version: 1
instances:
  # Generic tiles.
  - op: [layernorm, rmsnorm, groupnorm, softmax, log_softmax, batchnorm_train, weight_gradient,
         layernorm_backward, rmsnorm_backward, groupnorm_backward, batchnorm_backward,
         softmax_backward, log_softmax_backward]
    kernel: sweep
    dtypes: &all [f16, bf16, f32, f64]
    params: &generic {KThreadSliceSize: 2}
  - {op: reduce, functor: [sum, mean, prod, min, max, amax, norm1, norm2], kernel: sweep, dtypes: *all, params: *generic}
  - {op: reduce, functor: [min, max, amax], kernel: sweep, dtypes: {x: f32, indices: i64}, params: *generic}
  - {op: [layernorm, rmsnorm], kernel: sweep, dtypes: {x: bf16, residual: bf16}, params: *generic}
  - {op: [layernorm, groupnorm], epilogue: [swish, relu, gelu], kernel: sweep, dtypes: f16, params: *generic}
  - {op: [layernorm, groupnorm, softmax], kernel: split, dtypes: [f16, f32], params: {KThreadSliceSize: 4}}
  - {op: [rmsnorm, log_softmax, batchnorm_train, weight_gradient], kernel: split, dtypes: f32, params: {KThreadSliceSize: 4}}
  - {op: reduce, functor: sum, kernel: split, dtypes: f32, params: {KThreadSliceSize: 4, MaxSplits: 1024}}
  - {op: [batchnorm_infer, permute], kernel: map, dtypes: *all}
  - op: elementwise
    functor: [add, subtract, multiply, scale, bilinear, add_relu, pass_through, relu, swish, gelu, sigmoid]
    kernel: map
    dtypes: *all

  # Contiguous rows.
  - op: [layernorm, rmsnorm, softmax]
    kernel: row
    dtypes: &usual [f16, bf16, f32]
    columns: &row [BlockSize, VectorsPerThread, EdgeElements, SharedKB, MaxSplits, IndexBits]
    rows: &contiguous
      - [1024, 1, 0,  0,    1, 32]  # few or very short rows
      - [1024, 2, 0,  0,    1, 32]
      - [1024, 4, 0,  0,    1, 32]
      - [ 256, 4, 4,  0,    1, 32]  # odd or misaligned rows
      - [1024, 4, 2,  0,    1, 32]
      - [ 256, 4, 0,  0, 2048, 32]  # few long rows
      - [ 256, 8, 0,  0, 1024, 32]  # long rows
      - [ 256, 8, 1,  0, 1024, 32]
      - [ 256, 2, 1, 72, 1024, 32]
  - {op: [layernorm, rmsnorm, softmax, log_softmax], kernel: row, dtypes: bf16, columns: *row,
     rows: [[512, 4, 2, 0, 4096, 64]]}  # past 2^31 elements
  - {op: log_softmax, kernel: row, dtypes: bf16, columns: *row, rows: *contiguous}
  - op: [layernorm_backward, rmsnorm_backward, softmax_backward, log_softmax_backward]
    kernel: row
    dtypes: bf16
    columns: *row
    rows:
      - [1024, 1, 0,  0,    1, 32]
      - [ 512, 4, 0,  0,    1, 32]
      - [ 512, 2, 2,  0,    1, 32]
      - [ 256, 2, 1, 72, 4096, 64]
  - op: reduce
    functor: [sum, max]
    kernel: row
    dtypes: bf16
    columns: *row
    rows:
      - [256, 2, 0, 0,    1, 32]
      - [512, 8, 0, 0, 4096, 32]
      - [512, 4, 2, 0, 4096, 64]
  - {op: [layernorm, rmsnorm, softmax], kernel: packed, dtypes: *usual, params: &packed {BlockSize: 128, IndexBits: 32}}
  - {op: [log_softmax, softmax_backward, log_softmax_backward, layernorm_backward], kernel: packed, dtypes: bf16, params: *packed}
  - {op: reduce, functor: sum, kernel: packed, dtypes: bf16, params: *packed}
  - op: [layernorm_backward, rmsnorm_backward]
    kernel: band
    dtypes: bf16
    columns: [BlockSize, VectorsPerThread, MinBlocks, IndexBits]
    rows: [[128, 4, 3, 32], [256, 3, 2, 32], [512, 3, 1, 32]]

  # Rows of one element a thread: any strides, and the same bits wherever a row lies.
  - op: [layernorm, rmsnorm, softmax, log_softmax, groupnorm, batchnorm_train, weight_gradient,
         groupnorm_backward, batchnorm_backward]
    kernel: row
    dtypes: f32
    params: {BlockSize: 512, VectorSize: 1, VectorsPerThread: 8, Contiguous: 0, MaxSplits: 1024, IndexBits: 32}

  # Channels-first groups and channels.
  - op: groupnorm
    kernel: row
    dtypes: *usual
    columns: &group [BlockSize, VectorsPerThread, WeightsPerVector, EdgeElements, SharedKB, MaxSplits, Contiguous, IndexBits]
    rows:
      - [512, 4, 1, 0,  0,    1, 0, 32]
      - [512, 4, 2, 0,  0,    1, 0, 32]
      - [256, 8, 1, 0,  0, 1024, 0, 32]
      - [256, 2, 2, 1, 48, 4096, 0, 64]
  - {op: groupnorm, kernel: row, dtypes: f32, columns: *group, rows: [[256, 2, 4, 0, 0, 16, 0, 32]]}  # small, channels-last
  - op: [groupnorm_backward, weight_gradient]
    kernel: row
    dtypes: bf16
    columns: *group
    rows:
      - [512, 2, 2, 0,  0,   16, 0, 32]
      - [256, 4, 1, 0,  0, 1024, 0, 32]
  - op: [batchnorm_train, batchnorm_backward]
    kernel: row
    dtypes: [f16, f32]
    params: {BlockSize: 512, VectorsPerThread: 2, Contiguous: 0, SharedKB: [0, 110], MaxSplits: 1024, IndexBits: 32}

  # Strided axes, and channels last.
  - op: softmax
    kernel: column
    dtypes: *usual
    columns: [BlockSize, StripBytes, SharedKB, IndexBits]
    rows: [[128, 128, 16, 32], [256, 128, 44, 32], [512, 64, 64, 32]]
  - {op: groupnorm, kernel: column, dtypes: *usual, params: &slim {BlockSize: 128, SharedKB: 28, MinBlocks: 6, IndexBits: 32}}
  - {op: groupnorm, epilogue: swish, kernel: column, dtypes: [f16, bf16], params: {<<: *slim, MinBlocks: 7}}
  - op: groupnorm
    epilogue: [null, swish]
    kernel: column
    dtypes: [f16, bf16]
    params: &narrow {VectorSize: 4, SharedKB: 64, IndexBits: 32}
  - {op: [batchnorm_train, batchnorm_backward], kernel: column, dtypes: f16, params: {<<: *narrow, SharedKB: 28}}
  - op: [log_softmax, batchnorm_train, groupnorm_backward, batchnorm_backward, softmax_backward, log_softmax_backward]
    kernel: column
    dtypes: bf16
    columns: [BlockSize, SharedKB, MinBlocks, IndexBits]
    rows: [[128, 44, 4, 32], [256, 64, 2, 32]]
  - {op: reduce, functor: sum, kernel: column, dtypes: bf16, params: {SharedKB: 48, ClusterSize: [1, 16], IndexBits: 32}}
  - op: [layernorm, rmsnorm, layernorm_backward, rmsnorm_backward, weight_gradient]
    kernel: column
    dtypes: bf16
    params: {SharedKB: 48, WeightsPerVector: 1, IndexBits: 32}
  - {op: weight_gradient, kernel: column, dtypes: bf16, params: {BlockSize: 128, SharedKB: 24, WeightsPerVector: [1, 2], DepthAxes: 2, IndexBits: 32}}
  - op: [layernorm, rmsnorm, softmax, log_softmax, groupnorm, weight_gradient,
         groupnorm_backward, batchnorm_backward, softmax_backward, log_softmax_backward]
    kernel: column
    dtypes: f32
    params: &any_columns {VectorSize: 1, SharedKB: 24, DepthAxes: 8, MinBlocks: 3}
  - {op: reduce, functor: sum, kernel: column, dtypes: f32, params: *any_columns}

  - {op: [softmax, groupnorm, batchnorm_train], kernel: column, dtypes: f16, params: &odd_columns {VectorSize: [1, 2], SharedKB: 24, IndexBits: 32}}
  - {op: reduce, functor: sum, kernel: column, dtypes: f16, params: *odd_columns}
  - {op: softmax, kernel: column, dtypes: f16, params: &two_axes {SharedKB: 44, DepthAxes: 2, MinBlocks: 4}}
  - {op: reduce, functor: sum, kernel: column, dtypes: f16, params: *two_axes}

  # Elementwise.
  - {op: add, kernel: map, dtypes: *usual, params: {IndexBits: 32}}
  - {op: batchnorm_infer, kernel: map, dtypes: [f16, bf16], params: {WeightsPerVector: [2, 8], IndexBits: 32}}
  - {op: batchnorm_infer, kernel: map, dtypes: f32, params: {WeightsPerVector: [2, 4], IndexBits: 32}}
  - op: [add, permute, batchnorm_infer]
    kernel: tile
    dtypes: f16
    columns: &tile [MPerBlock, NPerBlock, MPerThread, NPerThread, InScalarPerVector, OutScalarPerVector, IndexBits]
    rows: [[32, 16, 4, 4, 1, 1, 32]]
  - {op: [add, permute], kernel: tile, dtypes: [f16, bf16], columns: *tile, rows: [[64, 64, 8, 8, 8, 8, 32]]}
  - {op: [add, permute], kernel: tile, dtypes: f32, columns: *tile, rows: [[32, 64, 4, 4, 4, 4, 32]]}
