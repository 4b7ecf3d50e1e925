# The tiles that ckgen ships, and what a plain build holds.
# docs/yaml.md has the format, and docs/kernels.md the parameters.
version: 2

# A set serves every operator that its kernel can run, in any dtype, functor and epilogue.
tiles:
  generic:  # any shape, strides and alignment
    - {kernel: sweep, params: {KThreadSliceSize: 2}}
    - {kernel: map}
  split_rows:
    - {kernel: split, params: {KThreadSliceSize: 4}, where: writes_elements}
    - {kernel: split, params: {KThreadSliceSize: 4, MaxSplits: 1024}, where: not writes_elements}

  contiguous_rows:
    - kernel: row
      columns: &row [BlockSize, VectorsPerThread, EdgeElements, SharedKB, MaxSplits, IndexBits]
      rows:
        - [1024, 1, 0,  0,    1, 32]
        - [1024, 2, 0,  0,    1, 32]
        - [1024, 4, 0,  0,    1, 32]
        - [ 256, 4, 0,  0, 2048, 32]
        - [ 256, 8, 0,  0, 1024, 32]
        - [ 256, 2, 1, 72, 1024, 32]
      where: held_bytes == bytes or SharedKB or VectorsPerThread * BlockSize <= 2048
    - {kernel: row, columns: *row, rows: [[512, 8, 0, 0, 4096, 32]], where: not writes_elements}
    - kernel: band
      columns: [BlockSize, VectorsPerThread, MinBlocks, IndexBits]
      rows: [[128, 4, 3, 32], [256, 3, 2, 32], [512, 3, 1, 32]]
  short_rows: {kernel: packed, params: {BlockSize: 128, IndexBits: 32}}
  odd_rows:
    kernel: row
    columns: *row
    rows:
      - [ 256, 4, 4, 0,    1, 32]
      - [1024, 4, 2, 0,    1, 32]
      - [ 256, 8, 1, 0, 1024, 32]
    where: held_bytes == bytes or VectorsPerThread * BlockSize <= 1024
  huge_rows: {kernel: row, columns: *row, rows: [[512, 4, 2, 0, 4096, 64]]}  # past 2^31 elements
  strided_rows:  # one element a thread, and the same bits wherever a row lies
    kernel: row
    params: {BlockSize: 512, VectorSize: 1, VectorsPerThread: 8, Contiguous: 0, MaxSplits: 1024, IndexBits: 32}
  channels_first:
    kernel: row
    columns: [BlockSize, VectorsPerThread, WeightsPerVector, EdgeElements, SharedKB, MaxSplits, Contiguous, IndexBits]
    rows:
      - [512, 4, 1, 0,   0,    1, 0, 32]
      - [512, 4, 2, 0,   0,    1, 0, 32]
      - [256, 8, 1, 0,   0, 1024, 0, 32]
      - [512, 2, 1, 0, 110, 1024, 0, 32]
      - [256, 2, 2, 1,  48, 4096, 0, 64]

  columns:
    - kernel: column
      columns: [BlockSize, StripBytes, SharedKB, MinBlocks, IndexBits]
      rows: [[128, 128, 28, 6, 32], [256, 128, 44, 0, 32], [512, 64, 64, 0, 32]]
    - {kernel: column, params: {VectorSize: 8 // bytes, SharedKB: 64, IndexBits: 32}}
    - {kernel: column, params: {SharedKB: 48, WeightsPerVector: 1, IndexBits: 32}, where: weights}
    - kernel: column  # sums over the batch, for groups that lie channels last
      params: {BlockSize: 128, SharedKB: 24, WeightsPerVector: [1, 2], DepthAxes: 2, IndexBits: 32}
      where: not writes_elements and held_bytes > bytes
  odd_columns:
    - {kernel: column, params: {VectorSize: [1, 2], SharedKB: 24, IndexBits: 32}}
    - {kernel: column, params: {SharedKB: 44, DepthAxes: 2, MinBlocks: 4}}
    - {kernel: column, params: {VectorSize: 1, SharedKB: 24, DepthAxes: 8, MinBlocks: 3}}

  elements:
    - {kernel: map, params: {WeightsPerVector: [2, ScalarPerVector], IndexBits: 32}}
  transposes:
    kernel: tile
    columns: [MPerBlock, NPerBlock, MPerThread, NPerThread, InScalarPerVector, OutScalarPerVector, IndexBits]
    rows:
      - [32, 16, 4, 4, 1, 1, 32]
      - [128 // bytes, 64, 16 // bytes, 16 // bytes, 16 // bytes, 16 // bytes, 32]

# What to build. The functions need none of this: they compile any tile of the sets on first use.
instances:
  - op: [layernorm, rmsnorm, groupnorm, softmax, log_softmax, batchnorm_train, batchnorm_infer, permute,
         layernorm_backward, rmsnorm_backward, groupnorm_backward, batchnorm_backward, weight_gradient,
         softmax_backward, log_softmax_backward,
         add, subtract, multiply, scale, bilinear, add_relu, pass_through, relu, swish, gelu, sigmoid]
    dtypes: &all [f16, bf16, f32, f64]
    tiles: generic
  - {op: reduce, functor: [sum, mean, prod, min, max, amax, norm1, norm2], dtypes: *all, tiles: generic}
  - {op: reduce, functor: [min, max, amax], dtypes: {x: f32, indices: i64}, tiles: generic}
  - {op: [layernorm, groupnorm], epilogue: [swish, relu, gelu], dtypes: f16, tiles: generic}

  # Aligned contiguous rows.
  - op: [layernorm, rmsnorm, softmax, log_softmax, layernorm_backward, rmsnorm_backward]
    dtypes: &half [f16, bf16]
    tiles: &rows [generic, short_rows, contiguous_rows, split_rows, strided_rows]
  - {op: [layernorm, rmsnorm], dtypes: [{x: f16, residual: f16}, {x: bf16, residual: bf16}], tiles: *rows}
  - op: [softmax_backward, log_softmax_backward]
    dtypes: *half
    tiles: &more_rows [generic, short_rows, contiguous_rows, split_rows, strided_rows, channels_first, huge_rows]
  - {op: reduce, functor: [sum, norm2], dtypes: *half, tiles: *more_rows}
  - {op: reduce, functor: max, dtypes: [{x: f16, indices: i64}, {x: bf16, indices: i64}], tiles: *more_rows}

  # Aligned images, in either layout.
  - op: [groupnorm, groupnorm_backward, weight_gradient]
    epilogue: [null, swish]
    dtypes: *half
    tiles: &images [generic, short_rows, channels_first, columns, split_rows, strided_rows]
  - {op: [batchnorm_train, batchnorm_backward], dtypes: *half, tiles: *images}
  - {op: [batchnorm_train, batchnorm_backward], dtypes: *half, tiles: contiguous_rows}
  - {op: weight_gradient, epilogue: [null, swish], dtypes: *half, tiles: odd_columns}
  - {op: [add, multiply_fast_gelu, permute, batchnorm_infer], dtypes: [f16, bf16, f32], tiles: [generic, elements]}

  # The other rows of workloads.yaml.
  - {op: [layernorm, softmax, log_softmax], dtypes: [f16, bf16, f32], tiles: [odd_rows, huge_rows]}
  - {op: [layernorm, rmsnorm, softmax], dtypes: f32, tiles: [short_rows, contiguous_rows]}
  - {op: softmax, dtypes: [f16, f32], tiles: columns}
  - {op: softmax, dtypes: f32, tiles: [channels_first, odd_columns]}
  - {op: [groupnorm, batchnorm_train], dtypes: f32, tiles: *images}
  - {op: reduce, functor: sum, dtypes: bf16, tiles: columns}
  - {op: reduce, functor: norm2, dtypes: f32, tiles: contiguous_rows}
  - {op: [add, permute], dtypes: [f16, bf16, f32], tiles: transposes}
