# The tiles that ckgen ships, and what a plain build holds. See docs/yaml.md and docs/kernels.md.
version: 2

# A set serves every operator that its kernel can run.
# NVIDIA's units hold long rows in shared memory and clusters. AMD's have little of the one, and many registers.
tiles:
  generic:  # any shape, strides and alignment
    - {kernel: sweep, params: {KThreadSliceSize: 2}}
    - {kernel: map}
    - {kernel: choice}
  unusual:  # odd strides, many axes, over 2^31 elements, or batch invariance
    - {kernel: split, params: {KThreadSliceSize: 4, MaxSplits: 128 if writes_elements else 1024}}
    - {kernel: row, params: {BlockSize: 512, VectorSize: 1, VectorsPerThread: 8, Contiguous: 0, MaxSplits: 1024, IndexBits: 32}}
    - {kernel: row, params: {EdgeElements: 2, RunByRun: [0, 1], SumsWeights: RunByRun, MaxSplits: &many 131072}}
    - {kernel: column, params: {SharedKB: 44, DepthAxes: 2, WeightsPerVector: [1, VectorSize], MinBlocks: 2}}
    - {kernel: column, params: {VectorSize: 1, SharedKB: 24, DepthAxes: 8, MinBlocks: 3}}

  rows:
    - kernel: row
      columns: &row [BlockSize, VectorsPerThread, EdgeElements, SharedKB, MaxSplits, IndexBits]
      rows:
        - [1024, 1, 0, 0, 1, 32]
        - [1024, 2, 0, 0, 1, 32]
        - [1024, 4, 0, 0, 1, 32]
        - [256, 4, 0, 0, *many, 32]
        - [256, 8, 0, 0, *many, 32]
      where: &fits reduces and (held_bytes == bytes or VectorsPerThread * BlockSize <= 2048 and VectorsPerThread < 8)
    - {kernel: row, vendor: nvidia, columns: *row, rows: [[256, 2, 0, 72, *many, 32]], where: reduces}
    - kernel: row  # Few threads that read much merge a large state least often.
      vendor: nvidia
      params: {BlockSize: 128, VectorsPerThread: 12, MaxSplits: *many, ClusterSize: 1, IndexBits: 32}
      where: &only_reads reduces and not writes_elements and held_bytes == bytes and state_bytes > 8
    - kernel: row  # 128 KB of inputs in registers, or less beside a large state
      vendor: amd
      columns: *row
      rows: [[1024, &fill (8 if state_bytes <= 16 else 6) * bytes // held_bytes, 0, 0, 1, 32]]
      where: reduces
    - kernel: row  # 256 KB
      vendor: amd
      columns: *row
      rows: [[1024, 16, 0, 0, 1, 32]]
      where: &lean reduces and writes_elements and held_bytes == bytes and not weights and state_bytes < 16
    - {kernel: row, params: {VectorsPerThread: [1, 2, 4], MaxSplits: *many, ClusterSize: 1, IndexBits: 32}, where: not reduces}
    - kernel: band
      columns: &band [BlockSize, VectorSize, VectorsPerThread, EdgeElements, Prefetches, ClusterSize, MinBlocks, IndexBits]
      rows:
        - [128, &whole 16 // bytes, 2, 0, 0, 1, 5, 32]
        - [128, *whole, 4, 0, 0, 1, 3, 32]
        - [256, *whole, 3, 0, 0, 1, 2, 32]
        - [512, *whole, 3, 0, 0, 1, 1, 32]
        - [128, *whole, 3, 0, 1, 16, 3, 32]
        - [256, *whole, 2, 0, 1, 16, 2, 32]
  amd_rows:  # one of `rows`, to list for an operator that spills with it on NVIDIA
    {kernel: row, vendor: amd, columns: *row, rows: [[1024, 2, 0, 0, 1, 32]], where: *fits}
  odd_rows:
    - kernel: row
      columns: *row
      rows:
        - [256, 4, 4, 0, 1, 32]
        - [1024, 4, 2, 0, 1, 32]
        - [256, 4, 1, 0, *many, 32]
        - [256, 8, 1, 0, *many, 32]
      where: *fits
    - {kernel: row, vendor: nvidia, columns: *row, rows: [[256, 3, 2, 0, 1, 32], [256, 6, 1, 0, *many, 32]], where: *fits}
    - {kernel: row, vendor: nvidia, columns: *row, rows: [[256, 2, 4, 0, 1, 32]], where: reduces and weights}
    - {kernel: row, vendor: nvidia, columns: *row, rows: [[256, 2, 1, 72, *many, 32]], where: reduces}
    - kernel: row
      vendor: nvidia
      params: {BlockSize: 128, VectorsPerThread: 12, EdgeElements: 1, MaxSplits: *many, ClusterSize: 1, IndexBits: 32}
      where: *only_reads
    - {kernel: row, vendor: amd, columns: *row, rows: [[1024, *fill, 1, 0, 1, 32]], where: reduces}
    - {kernel: row, params: {VectorsPerThread: 2, EdgeElements: 1, MaxSplits: *many, ClusterSize: 1, IndexBits: 32}, where: not reduces}
    - kernel: band
      columns: *band
      rows:
        - [128, *whole, 3, 1, 1, 16, 3, 32]
        - [128, &half 8 // bytes, 2, 1, 1, 1, 5, 32]
        - [128, 1, 3, 0, 0, 1, 7, 32]
        - [128, 2, 3, 1, 1, 1, 6, 32]
        - [128, 1, 6, 0, 0, 1, 5, 32]
  short_rows:
    kernel: packed
    columns: [BlockSize, ElementsPerThread, SharedKB, LineWeights, Gathers, IndexBits]
    rows: [[128, 96 // bytes, 0, 0, 0, 32], [256, 64, 16, 1, 0, 32], [256, 3, 16, 1, 0, 32], [256, 5, 16, 1, 0, 32], [128, 32, 8, 1, 1, 32]]

  channels_first:
    - kernel: row
      columns: &runs [BlockSize, VectorSize, VectorsPerThread, EdgeElements, SharedKB, MinBlocks, RunByRun, SumsWeights, MaxSplits, IndexBits]
      rows: [[256, *whole, 4, 0, 0, 4, 1, 1, *many, 32]]
    - {kernel: row, vendor: nvidia, columns: *runs, rows: [[512, *whole, &most 8 * bytes // held_bytes, 0, 0, 2, 1, 1, *many, 32]]}
    - {kernel: row, vendor: amd, columns: *runs, rows: [[1024, *whole, *most, 0, 0, 0, 1, 1, *many, 32]]}
  odd_channels_first:
    - kernel: row
      columns: *runs
      rows:
        - [256, *whole, *most, 1, 0, 3, 1, 1, *many, 32]
        - [256, *whole, 2, 2, 72, 3, 1, 1, *many, 32]
        - [256, 2, 6, 1, 0, 0, 1, 1, 1, 32]
    - {kernel: row, params: {Contiguous: 0, WeightsPerVector: 2, IndexBits: 32}, where: &forward weights and not weight_sums}
    - {kernel: row, params: {Contiguous: 0, WeightsPerVector: 2, EdgeElements: 2, IndexBits: 32}, where: *forward}

  columns:
    - kernel: column
      vendor: nvidia
      columns: [BlockSize, VectorSize, StripBytes, SharedKB, Rounds, ClusterSize, MinBlocks, SumsWeights, IndexBits]
      rows:
        - [256, *half, 128, 32, 1, 16, 3, 1, 32]
        - [256, *half, 128, 64, 1, 16, 3, 1, 32]
        - [128, *whole, 128, 44, 1, 16, 4, 1, 32]
        - [256, *whole, 64, 96, 1, 16, 2, 1, 32]
        - [256, *half, 256, &deep 40 if held_bytes == bytes or weights else 32, 1 if writes_elements else 4, 1, 4, 1, 32]
      where: BlockSize > 128 or held_bytes == bytes
    - kernel: column
      vendor: amd
      columns: &held [BlockSize, VectorSize, VectorsPerThread, Rounds, ClusterSize, MinBlocks, SumsWeights, IndexBits]
      rows: [[256, *half, 8, 32, 1, 2, 1, 32], [256, *whole, 8, 16, 1, 2, 1, 32]]
      where: VectorSize * held_bytes <= 16
    - {kernel: column, vendor: amd, columns: *held, rows: [[512, *half, 8, 32, 1, 0, 1, 32]], where: weight_sums}  # wide groups
    - {kernel: column, vendor: amd, columns: *held, rows: [[1024, *half, 16, 1, 1, 0, 0, 32]], where: *lean}
    - {kernel: row, params: {VectorsPerThread: 2, Contiguous: 0, WeightsPerVector: VectorSize, MaxSplits: 16, IndexBits: 32}, where: weights and bytes == 4}
  weighted_columns:  # the weights change down a strided axis
    kernel: column
    columns: [BlockSize, VectorSize, SharedKB, MinBlocks, WeightsPerVector, LineWeights, IndexBits]
    rows: [[256, *half, 64, 3, 1, 1, 32], [128, *half, 32, 3, 1, 1, 32]]
    where: weights
  shallow_columns:
    - kernel: column
      vendor: nvidia
      params: {BlockSize: 128, VectorSize: *half, WholeRows: 1, SharedKB: 34, WeightsPerVector: 1, LineWeights: 1, MinBlocks: 5, IndexBits: 32}
    - kernel: column
      vendor: amd
      params: {BlockSize: 128, VectorSize: *half, WholeRows: 1, VectorsPerThread: 32 * bytes // held_bytes, WeightsPerVector: 1, LineWeights: 1, IndexBits: 32}
  odd_columns:
    - kernel: column
      columns: [BlockSize, VectorSize, StripBytes, SharedKB, MinBlocks, Relays, WeightsPerVector, LineWeights, IndexBits]
      rows: [[256, 1, 128, 44, 4, 1, 1, 1, 32], [256, 1, 256, 44, 4, 1, 1, 1, 32], [512, 1, 256, 100, 2, 1, 1, 1, 32]]
    - {kernel: column, params: {VectorSize: *half, Folds: 1, StripBytes: 256, SharedKB: *deep, Rounds: [1, 4], MinBlocks: 4, IndexBits: 32}}
    - {kernel: column, params: {VectorSize: 1, Relays: 1, SharedKB: 64, SameWeights: 1, SumsWeights: 1, MinBlocks: 3, IndexBits: 32}, where: weights}

  elements:
    - {kernel: map, params: {WeightsPerVector: ScalarPerVector, IndexBits: 32}}
    - {kernel: map, params: {WeightsPerVector: 2, Dense: 1, IndexBits: 32}}
    - {kernel: map, params: {ScalarPerVector: *whole, MPerThread: 64 // bytes, Dense: 1, IndexBits: 32}, where: weights}
  transposes:
    kernel: tile
    columns: [MPerBlock, NPerBlock, MPerThread, NPerThread, InScalarPerVector, OutScalarPerVector, IndexBits]
    rows: [[128 // bytes, 64, *whole, *whole, *whole, *whole, 32]]
    where: not weights
  odd_transposes:
    - {kernel: box, params: {IndexBits: 32}}
    - {kernel: box, vendor: nvidia, params: {BlockSize: 128, MPerBlock: 128 // bytes, NPerBlock: [64, 128], IndexBits: 32}}
  choices: {kernel: choice, params: {ElementsPerThread: [4, 8, 16], IndexBits: 32}}

# What to build. The functions compile any tile of the sets on first use.
instances:
  - op: [layernorm, rmsnorm, groupnorm, softmax, log_softmax, batchnorm_train, batchnorm_infer, permute, weight_gradient,
         layernorm_backward, rmsnorm_backward, groupnorm_backward, batchnorm_backward, softmax_backward, log_softmax_backward,
         add, subtract, multiply, scale, bilinear, add_relu, pass_through, relu, swish, gelu, sigmoid]
    dtypes: &all [f16, bf16, f32, f64]
    tiles: generic
  - {op: reduce, functor: [sum, mean, prod, min, max, amax, norm1, norm2], dtypes: *all, tiles: generic}
  - {op: reduce, functor: [min, max, amax], dtypes: {x: f32, indices: i64}, tiles: generic}
  - {op: [layernorm, groupnorm], epilogue: [swish, relu, gelu], dtypes: f16, tiles: generic}

  # Aligned rows and images.
  - op: [layernorm, rmsnorm, softmax, log_softmax, layernorm_backward, rmsnorm_backward, softmax_backward, log_softmax_backward]
    dtypes: &halves [f16, bf16]
    tiles: rows
  - {op: [layernorm, rmsnorm], dtypes: [{x: f16, residual: f16}, {x: bf16, residual: bf16}], tiles: [generic, rows]}
  - {op: reduce, functor: [sum, norm2], dtypes: *halves, tiles: [rows, short_rows], where: &wide not 0 < ElementsPerThread < 48}
  - {op: reduce, functor: max, dtypes: [{x: f16, indices: i64}, {x: bf16, indices: i64}], tiles: [generic, rows, short_rows], where: *wide}
  - {op: weight_gradient, dtypes: *halves, tiles: [weighted_columns, shallow_columns, short_rows], where: *wide}
  - {op: [groupnorm, groupnorm_backward], epilogue: [null, swish], dtypes: *halves, tiles: [generic, channels_first, columns]}
  - {op: [batchnorm_train, batchnorm_backward], dtypes: *halves, tiles: [rows, channels_first, columns, shallow_columns]}
  - {op: [add, multiply_fast_gelu, permute, batchnorm_infer], dtypes: *halves, tiles: [generic, elements]}

  # The fused operators of language models. docs/fused.md explains the words for their variants.
  - {op: rmsnorm, functor: [add_qrow, add_qgroup128], dtypes: bf16, tiles: &fused [generic, rows]}
  - {op: layernorm, functor: offset, dtypes: bf16, tiles: *fused, where: not 0 < VectorsPerThread < 4}
  - {op: layernorm, functor: offset_qrow, dtypes: bf16, tiles: *fused, where: not 0 < VectorsPerThread < 4 and BlockSize * VectorsPerThread != 4096}  # which spills
  - {op: quantize, functor: [qrow, qgroup128], dtypes: bf16, tiles: *fused}
  - {op: gated, functor: [halves_qrow, halves_qgroup128], epilogue: silu, dtypes: bf16, tiles: *fused}
  - {op: gated, functor: halves, epilogue: silu, dtypes: bf16, tiles: [generic, elements]}
  - {op: rotary, functor: halves_placed, dtypes: bf16, tiles: *fused, where: VectorsPerThread <= 2 and not SharedKB}
  - {op: rotary, functor: halves_placed_normed, dtypes: bf16, tiles: *fused, where: VectorsPerThread <= 1}
  - {op: rotary, functor: halves_placed_normed, dtypes: bf16, tiles: amd_rows}
  - {op: softmax, functor: scaled_masked, dtypes: bf16, tiles: *fused}
  - {op: cross_entropy, functor: [loss, loss_gradient], dtypes: bf16, tiles: [generic, rows, odd_rows], where: not 0 < VectorsPerThread < 8 or SharedKB}
  - {op: cross_entropy, functor: loss_gradient, dtypes: bf16, tiles: rows, where: VectorsPerThread == 4}
  - {op: topk_softmax, dtypes: f32, tiles: [generic, choices]}

  # The rest of workloads.yaml.
  - {op: layernorm, dtypes: f32, tiles: rows, where: &long VectorsPerThread >= 4}
  - {op: reduce, functor: norm2, dtypes: f32, tiles: rows, where: *long}
  - {op: layernorm, dtypes: f16, tiles: odd_rows, where: VectorsPerThread > 3 and EdgeElements < 4}
  - {op: softmax, dtypes: bf16, tiles: odd_rows, where: &odd VectorsPerThread > 2 and EdgeElements == 1}
  - {op: softmax, dtypes: f16, tiles: odd_rows, where: EdgeElements == 2}
  - {op: log_softmax, dtypes: f32, tiles: odd_rows, where: *odd}
  - {op: softmax, dtypes: f32, tiles: [rows, shallow_columns]}
  - {op: softmax, dtypes: f16, tiles: [columns, unusual], where: MinBlocks > 1 == DepthAxes or Contiguous or VectorsPerThread == 16}
  - {op: reduce, functor: sum, dtypes: bf16, tiles: columns}
  - {op: groupnorm, dtypes: f32, tiles: [columns, odd_columns], where: not LineWeights}
  - {op: [batchnorm_train, batchnorm_infer], dtypes: f32, tiles: [channels_first, elements]}
  - {op: batchnorm_train, dtypes: f32, tiles: columns, where: Rounds == 16}
  - {op: [add, permute], dtypes: f16, tiles: [transposes, odd_transposes]}
