# The tiles that ckgen ships, and what a plain build holds. docs/yaml.md explains the keys, and
# docs/kernels.md the parameters.
version: 3

define:
  many: 131072             # parts of a row
  full_vector: 16 // bytes
  half_vector: 8 // bytes
  one_input: held_bytes == bytes
  most_vectors: 2048 if weights < 4 else 1024  # of each input in a block, where there are several
  has_registers: reduces and (one_input or VectorsPerThread * BlockSize <= most_vectors and VectorsPerThread < 8)
  only_reads: reduces and not writes_elements and one_input and state_bytes > 8
  is_lean: reduces and writes_elements and one_input and not weights and state_bytes < 16
  eight_vectors: 8 * bytes // held_bytes  # shared among the inputs
  filling: (8 if state_bytes <= 16 else 6) * bytes // held_bytes  # 128 KB in a block's registers, or less beside a large state
  is_streamed: NonTemporalLoads or writes_elements
  deep_kb: 40 if one_input or weights else 32

defaults: {IndexBits: 32}  # Only the first two sets take over 2^31 elements.

# A set serves every operator that its kernel can run. The functions compile any of these tiles on first use.
# NVIDIA's units hold long rows in shared memory and clusters. AMD's have little of the one, and many registers.
tiles:
  generic:  # any shape, strides and alignment
    - {kernel: sweep, params: {KThreadSliceSize: 2, IndexBits: 64}}
    - {kernel: map, params: {IndexBits: 64}}
    - {kernel: choice, params: {IndexBits: 64}}
    - {kernel: window, params: {VectorSize: 1, IndexBits: 64}}
    - {kernel: sorting, params: {BlockSize: [512, 64]}}  # The second has room for more experts.

  unusual:  # odd strides, many axes, over 2^31 elements, or batch invariance
    - kernel: split
      params: {KThreadSliceSize: 4, MaxSplits: 128 if writes_elements else 1024, IndexBits: 64}
    - kernel: row
      params: {BlockSize: 512, VectorSize: 1, VectorsPerThread: 8, Contiguous: 0, MaxSplits: 1024}
    - kernel: row
      params: {EdgeElements: 2, RunByRun: [0, 1], SumsWeights: RunByRun, MaxSplits: many, IndexBits: 64}
    - kernel: column
      params: {SharedKB: 44, DepthAxes: 2, WeightsPerVector: [1, VectorSize], MinBlocks: 2, IndexBits: 64}
    - kernel: column
      params: {VectorSize: 1, SharedKB: 24, DepthAxes: 8, MinBlocks: 3, IndexBits: 64}

  rows:
    - kernel: row
      params: {BlockSize: 1024, VectorsPerThread: [1, 2, 4]}
      where: has_registers
    - kernel: row
      params: {VectorsPerThread: [4, 8], MaxSplits: many}
      where: has_registers
    - kernel: row
      vendor: nvidia
      params: {VectorsPerThread: 2, SharedKB: 72, MaxSplits: many}
      where: reduces
    - kernel: row  # Few threads that read much merge a large state least often.
      vendor: nvidia
      params: {BlockSize: 128, VectorsPerThread: 12, MaxSplits: many, ClusterSize: 1}
      where: only_reads
    - kernel: row
      vendor: amd
      params: {BlockSize: 1024, VectorsPerThread: filling}
      where: reduces
    - kernel: row
      vendor: amd
      params: {BlockSize: 1024, VectorsPerThread: 16}
      where: is_lean
    - kernel: row
      params: {VectorsPerThread: [1, 2, 4], MaxSplits: many, ClusterSize: 1}
      where: not reduces
    - kernel: band
      params: {VectorSize: full_vector, EdgeElements: 0}
      columns: [BlockSize, VectorsPerThread, Prefetches, ClusterSize, MinBlocks]
      rows:
        - [128, 2, 0, 1, 5]
        - [128, 4, 0, 1, 3]
        - [256, 3, 0, 1, 2]
        - [512, 3, 0, 1, 1]
        - [128, 3, 1, 16, 3]
        - [256, 2, 1, 16, 2]
      where: weight_sums

  odd_rows:
    - kernel: row
      columns: [BlockSize, VectorsPerThread, EdgeElements, MaxSplits]
      rows:
        - [256, 4, 4, 1]
        - [1024, 4, 2, 1]
        - [256, 4, 1, many]
        - [256, 8, 1, many]
      where: has_registers
    - kernel: row
      vendor: nvidia
      columns: [VectorsPerThread, EdgeElements, MaxSplits]
      rows:
        - [3, 2, 1]
        - [6, 1, many]
      where: has_registers
    - kernel: row
      vendor: nvidia
      params: {VectorsPerThread: 2, EdgeElements: 4}
      where: reduces and weights
    - kernel: row
      vendor: nvidia
      params: {VectorsPerThread: 2, EdgeElements: 1, SharedKB: 72, MaxSplits: many}
      where: reduces
    - kernel: row
      vendor: nvidia
      params: {BlockSize: 128, VectorsPerThread: 12, EdgeElements: 1, MaxSplits: many, ClusterSize: 1}
      where: only_reads
    - kernel: row
      vendor: amd
      params: {BlockSize: 1024, VectorsPerThread: filling, EdgeElements: 1}
      where: reduces
    - kernel: row
      params: {VectorsPerThread: 2, EdgeElements: 1, MaxSplits: many, ClusterSize: 1}
      where: not reduces
    - kernel: band
      params: {BlockSize: 128}
      columns: [VectorSize, VectorsPerThread, EdgeElements, Prefetches, ClusterSize, MinBlocks]
      rows:
        - [full_vector, 3, 1, 1, 16, 3]
        - [half_vector, 2, 1, 1, 1, 5]
        - [1, 3, 0, 0, 1, 7]
        - [2, 3, 1, 1, 1, 6]
        - [1, 6, 0, 0, 1, 5]
        - [1, 3, 0, 1, 1, 7]
        - [1, 6, 0, 1, 1, 5]
        - [2, 3, 0, 1, 1, 6]
      where: weight_sums

  short_rows:
    kernel: packed
    columns: [BlockSize, ElementsPerThread, SharedKB, LineWeights, Gathers]
    rows:
      - [128, 96 // bytes, 0, 0, 0]
      - [256, 64, 16, 1, 0]
      - [256, 3, 16, 1, 0]
      - [256, 5, 16, 1, 0]
      - [128, 32, 8, 1, 1]

  channels_first:
    - kernel: row
      params: {VectorsPerThread: 4, MinBlocks: 3 if accesses else 4, RunByRun: 1, SumsWeights: 1, MaxSplits: many}
    - kernel: row
      vendor: nvidia
      params: {BlockSize: 512, VectorsPerThread: eight_vectors, MinBlocks: 2, RunByRun: 1, SumsWeights: 1, MaxSplits: many}
    - kernel: row
      vendor: amd
      params: {BlockSize: 1024, VectorsPerThread: eight_vectors, RunByRun: 1, SumsWeights: 1, MaxSplits: many}

  odd_channels_first:
    - kernel: row
      params: {RunByRun: 1, SumsWeights: 1}
      columns: [VectorSize, VectorsPerThread, EdgeElements, SharedKB, MinBlocks, MaxSplits]
      rows:
        - [full_vector, 4 if accesses else eight_vectors, 1, 0, 2 if accesses else 3, many]
        - [full_vector, 2, 2, 72, 3, many]
        - [2, 6, 1, 0, 0, 1]
    - kernel: row  # for small images
      params: {RunByRun: 1, SumsWeights: 1, VectorSize: half_vector, VectorsPerThread: 6, EdgeElements: 2, MinBlocks: 3}
      where: weight_sums and not is_part
    - kernel: row
      params: {Contiguous: 0, WeightsPerVector: 2, EdgeElements: [0, 2]}
      where: weights and not weight_sums

  columns:
    - kernel: column
      vendor: nvidia
      params: {SumsWeights: 1}
      columns: [BlockSize, VectorSize, StripBytes, SharedKB, Rounds, ClusterSize, MinBlocks]
      rows:
        - [256, half_vector, 128, 32, 1, 16, 3]
        - [256, half_vector, 128, 64, 1, 16, 3]
        - [128, full_vector, 128, 44, 1, 16, 4]
        - [256, full_vector, 64, 96, 1, 16, 2]
        - [256, half_vector, 256, deep_kb, 1 if writes_elements else 4, 1, 4]
      where: BlockSize > 128 or one_input
    - kernel: column
      vendor: amd
      params: {VectorsPerThread: 8, ClusterSize: 1, MinBlocks: 2, SumsWeights: 1}
      columns: [VectorSize, Rounds]
      rows:
        - [half_vector, 32]
        - [full_vector, 16]
      where: VectorSize * held_bytes <= 16
    - kernel: column  # for wide groups
      vendor: amd
      params: {BlockSize: 512, VectorSize: half_vector, VectorsPerThread: 8, Rounds: 32, ClusterSize: 1, SumsWeights: 1}
      where: weight_sums
    - kernel: column
      vendor: amd
      params: {BlockSize: 1024, VectorSize: half_vector, VectorsPerThread: 16, Rounds: 1, ClusterSize: 1}
      where: is_lean
    - kernel: row
      params: {VectorsPerThread: 2, Contiguous: 0, WeightsPerVector: VectorSize, MaxSplits: 16}
      where: weights and bytes == 4

  resident:  # Images and strips that no cluster holds.
    - kernel: row
      vendor: nvidia
      params: {Resident: 1, VectorsPerThread: 2, SharedKB: 256, RunByRun: 1, SumsWeights: 1, MinBlocks: 3 if is_part else 4}
      where: writes_elements
    - kernel: row
      vendor: nvidia
      params: {Resident: 1, VectorsPerThread: 2, SharedKB: 256, RunByRun: 1, SumsWeights: 1, EdgeElements: 1, MinBlocks: 3}
      where: writes_elements and not is_part
    - kernel: column
      vendor: nvidia
      params: {Resident: 1, BlockSize: 512, StripBytes: 256, SharedKB: 256, SumsWeights: 1, NonTemporalStores: 1, MinBlocks: 1}
      columns: [VectorSize, Folds, ParkedTiles]
      rows:
        - [half_vector, 0, 0 if stages > 1 else 2 if is_part or weight_sums else 3]
        - [full_vector, 1, 2]
      where: reduces and writes_elements

  weighted_columns:  # The weights change down a strided axis.
    kernel: column
    params: {VectorSize: half_vector, MinBlocks: 3, WeightsPerVector: 1, LineWeights: 1}
    columns: [BlockSize, SharedKB]
    rows:
      - [256, 64]
      - [128, 32]
    where: weights

  shallow_columns:
    - kernel: column
      vendor: nvidia
      params: {BlockSize: 128, VectorSize: half_vector, WholeRows: 1, SharedKB: 34, WeightsPerVector: 1, LineWeights: 1, MinBlocks: 5}
    - kernel: column
      vendor: amd
      params: {BlockSize: 128, VectorSize: half_vector, WholeRows: 1, VectorsPerThread: 4 * eight_vectors, WeightsPerVector: 1, LineWeights: 1}

  odd_columns:
    - kernel: column
      params: {VectorSize: 1, Relays: 1, WeightsPerVector: 1, LineWeights: 1}
      columns: [BlockSize, StripBytes, SharedKB, MinBlocks]
      rows:
        - [256, 128, 44, 4]
        - [256, 256, 44, 4]
        - [512, 256, 100, 2]
    - kernel: column
      params: {VectorSize: half_vector, Folds: 1, StripBytes: 256, SharedKB: deep_kb, Rounds: [1, 4], MinBlocks: 4}
    - kernel: column
      params: {VectorSize: 1, Relays: 1, SharedKB: 64, SameWeights: 1, SumsWeights: 1, MinBlocks: 3}
      where: weights or weight_sums

  parts:  # The parts of a formula's plan have more operands and values than the shipped operators have.
    - kernel: row
      params: {VectorsPerThread: 2, MaxSplits: many}
      where: is_part and reduces
    - kernel: row
      params: {RunByRun: 1, SumsWeights: 1, MaxSplits: many}
      columns: [VectorsPerThread, EdgeElements, MinBlocks]
      rows:
        - [2, 0, 3]
        - [4, 0, 2]
        - [2, 1, 2]
      where: is_part and reduces
    - kernel: band
      params: {VectorSize: full_vector}
      columns: [BlockSize, VectorsPerThread, EdgeElements, Prefetches, ClusterSize, MinBlocks]
      rows:
        - [256, 1, 0, 1, 16, 2]
        - [128, 2, 0, 1, 16, 3]
        - [256, 1, 1, 1, 16, 2]
      where: is_part and weight_sums
    - kernel: band
      params: {Prefetches: 1}
      columns: [BlockSize, VectorsPerThread, EdgeElements, MinBlocks]
      rows:
        - [128, 3, 0, 4]
        - [128, 4, 0, 3]
        - [128, 3, 1, 3]
      where: not weight_sums and (is_part or stages > 1) and held_bytes == bytes
    - kernel: packed
      params: {BlockSize: 256, ElementsPerThread: [64, 5], SharedKB: 16}
      where: accesses
    - kernel: column
      params: {VectorSize: half_vector, StripBytes: 256, SharedKB: 48, Rounds: 4, ClusterSize: 1, DepthAxes: [1, 2], SumsWeights: 1, MinBlocks: 3}
      where: is_part
    - kernel: column
      params: {BlockSize: 128, WholeRows: 1}
      columns: [VectorSize, VectorsPerThread, SharedKB, MinBlocks]
      rows:
        - [half_vector, 0, 34, 5]
        - [half_vector, 0, 68, 3]
        - [full_vector, 4, 32, 4]
      where: accesses or is_part and MinBlocks < 5
    - kernel: column
      params: {VectorSize: 1, Relays: 1, StripBytes: 256, SharedKB: 44, DepthAxes: [1, 2], MinBlocks: 4}
      where: accesses or (is_part and DepthAxes == 2)

  one_byte:  # A vector of 16 lanes fits few lengths, and its values take many registers.
    - kernel: row
      params: {BlockSize: 1024, VectorSize: 8, VectorsPerThread: [2, 4]}
      where: bytes == 1 and has_registers
    - kernel: column
      vendor: nvidia
      params: {VectorSize: 4, SharedKB: [32, 64], MinBlocks: 3}
      where: bytes == 1

  elements:
    - kernel: map
      params: {WeightsPerVector: ScalarPerVector}
    - kernel: map
      params: {WeightsPerVector: 2, Dense: 1}
    - kernel: map
      params: {ScalarPerVector: full_vector, MPerThread: 64 // bytes, Dense: 1}
      where: weights

  transposes:
    kernel: tile
    params:
      MPerBlock: 128 // bytes
      NPerBlock: 64
      MPerThread: full_vector
      NPerThread: full_vector
      InScalarPerVector: full_vector
      OutScalarPerVector: full_vector
    where: not weights

  odd_transposes:
    - kernel: box
    - kernel: box
      vendor: nvidia
      params: {BlockSize: 128, MPerBlock: 128 // bytes, NPerBlock: [64, 128]}

  # Twins of tiles above, for large inputs that are read once. Each ties with its twin until `tune` or `refit` has timed it.
  non_temporal:
    - kernel: row
      vendor: amd
      params: {NonTemporalLoads: [1, 0], NonTemporalStores: 1}
      columns: [BlockSize, VectorsPerThread, MaxSplits]
      rows:
        - [1024, 2, 1]
        - [1024, 4, 1]
        - [256, 4, many]
      where: has_registers and is_streamed
    - kernel: row
      vendor: amd
      params: {BlockSize: 1024, VectorsPerThread: filling, NonTemporalLoads: [1, 0], NonTemporalStores: 1}
      where: reduces and is_streamed
    - kernel: map
      vendor: amd
      params: {WeightsPerVector: ScalarPerVector, NonTemporalLoads: [1, 0], NonTemporalStores: 1}
      where: is_streamed
    - kernel: map
      vendor: amd
      params: {WeightsPerVector: 2, Dense: 1, NonTemporalLoads: [1, 0], NonTemporalStores: 1}
      where: is_streamed

  windows:
    - kernel: window  # Channels lie together.
      params: {BlockSize: 128}
      columns: [Taps, Stride, VectorSize, PlacesPerThread]
      rows:
        - [0, 0, full_vector, 1]
        - [2, 1, full_vector, 4 if reduces else 1]
        - [2, 2, full_vector, 1]
        - [3, 1, full_vector, 4 if reduces else 1 if overlaps else 3]
        - [3, 2, full_vector, 2 if reduces and outputs == 1 else 1]
        - [5, 1, half_vector, 4 if reduces else 1]
    - kernel: window
      params: {BlockSize: 128, VectorSize: 1}
      columns: [Taps, Stride, PlacesPerThread]
      rows:
        - [0, 0, 4]
        - [2, 1, 8]
        - [2, 2, 8]
        - [3, 1, 8]
        - [3, 2, 7 if reduces else 4]
        - [3, 3, 4]
        - [4, 4, 2]
        - [5, 1, 4]
        - [7, 2, 1]
    - kernel: window  # Columns have their channels together, and the image does not.
      params: {ImageByLane: 1}
      where: writes_elements

  groups:  # A thread with more of a group shares its scale's arithmetic among more elements.
    kernel: row
    params: {VectorSize: 16, VectorsPerThread: 2 * bytes // held_bytes, MaxSplits: many, ClusterSize: 1}
    where: 0 < group <= 32 and bytes == 2 and held_bytes <= 4 and not reduces

  gathers:
    - kernel: gather
      params: {BlockSize: 128, ElementsPerBatch: 4 if reduces else 1, Broadcast: [1, 0]}
    - kernel: gather
      params: {VectorSize: 1, ElementsPerBatch: 8 if reduces else 1}

  choices:
    kernel: choice
    params: {ElementsPerThread: [4, 8, 16]}

# What `ckgen build` compiles. An entry with `like` holds every tile that can win on the layouts of its examples,
# whatever the sizes. One with `for` holds what those very problems select. Both add a generic tile.
instances:
  # Any problem of these operators runs, in any type.
  - op: [layernorm, rmsnorm, groupnorm, softmax, log_softmax, batchnorm_train, batchnorm_infer, permute, weight_gradient,
         layernorm_backward, rmsnorm_backward, groupnorm_backward, batchnorm_backward, softmax_backward, log_softmax_backward,
         add, subtract, multiply, scale, bilinear, add_relu, pass_through, relu, swish, gelu, sigmoid]
    dtypes: [f16, bf16, f32, f64]
    tiles: generic
  - op: reduce
    functor: [sum, mean, prod, min, max, amax, norm1, norm2]
    dtypes: [f16, bf16, f32, f64]
    tiles: generic

  # Aligned rows.
  - op: [layernorm, rmsnorm]
    dtypes: [f16, bf16]
    like: [{shape: [16, 64]}, {shape: [16, 64], residual: true}]
  - op: layernorm
    epilogue: [swish, relu, gelu]
    dtypes: f16
    like: {shape: [16, 64]}
  - op: [softmax, log_softmax, softmax_backward, log_softmax_backward, layernorm_backward, rmsnorm_backward,
         add, subtract, multiply, scale, bilinear, add_relu, pass_through, relu, swish, gelu, sigmoid, multiply_fast_gelu]
    dtypes: [f16, bf16]
    like: {shape: [16, 64]}
  - op: reduce
    functor: [sum, mean, prod, min, max, amax, norm1, norm2]
    dtypes: [f16, bf16]
    like: {shape: [16, 32], dims: 1}
  - op: reduce
    functor: max
    dtypes: [f16, bf16]
    like: {shape: [16, 32], dims: 1, indices: true}
  - op: reduce
    functor: [min, max, amax]
    dtypes: f32
    like: {shape: [16, 32], dims: 1, indices: true}

  - op: weight_gradient  # for rows too long to sum their weights on the way
    dtypes: [f16, bf16]
    tiles: [weighted_columns, shallow_columns, short_rows]
    where: not 0 < ElementsPerThread < 48

  # Aligned images.
  - op: [groupnorm, groupnorm_backward]
    epilogue: [null, swish]
    dtypes: [f16, bf16]
    like:
      - {shape: [8, 64, 16, 16], groups: 32, layout: nchw}
      - {shape: [8, 64, 16, 16], groups: 32, layout: nhwc}
  - op: groupnorm
    epilogue: [relu, gelu]
    dtypes: f16
    like:
      - {shape: [8, 64, 16, 16], groups: 32, layout: nchw}
      - {shape: [8, 64, 16, 16], groups: 32, layout: nhwc}
  - op: [batchnorm_train, batchnorm_backward, batchnorm_infer]
    dtypes: [f16, bf16]
    like:
      - {shape: [8, 64, 16, 16], layout: nchw}
      - {shape: [1, 64, 2, 8], layout: nchw}
      - {shape: [1, 64, 2, 8], layout: nhwc}
  - op: permute
    dtypes: [f16, bf16]
    like: {shape: [8, 64, 16, 16], order: [0, 2, 1, 3]}

  # The fused operators of language models.
  - op: rmsnorm
    dtypes: bf16
    like:
      - {shape: [16, 128], residual: true, quantize: f8e4m3}
      - {shape: [16, 128], residual: true, quantize: [f8e4m3, {group: 128}]}
  - op: layernorm
    dtypes: bf16
    like:
      - {shape: [16, 128], gamma_offset: 1}
      - {shape: [16, 128], gamma_offset: 1, quantize: f8e4m3}
  - op: quantize
    dtypes: bf16
    like: [{shape: [16, 128]}, {shape: [16, 128], group: 128}]
  - op: gated
    dtypes: bf16
    like:
      - {shape: [16, 256]}
      - {shape: [16, 256], quantize: f8e4m3}
      - {shape: [16, 256], quantize: [f8e4m3, {group: 128}]}
  - op: rotary
    dtypes: bf16
    like:
      - {shape: [16, 8, 128], positions: true}
      - {shape: [16, 8, 128], positions: true, gamma: true}
  - op: softmax
    dtypes: bf16
    like: {shape: [16, 128], scale: 0.125, mask: true}
    for: {shape: [4, 16, 1024, 1024], scale: 0.125, mask: true, operands: {mask: {shape: [4, 1, 1024, 1024]}}}
  - op: cross_entropy
    dtypes: bf16
    like: [{shape: [16, 1024]}, {shape: [16, 1024], gradient: true}]
    for:
      - {shape: [1, 7456], gradient: true}
      - {shape: [24, 11096], gradient: true}
      - {shape: [1, 32768], gradient: true}
      - {shape: [2048, 128256], gradient: true}
      - {shape: [4096, 50257]}
      - {shape: [4096, 50257], gradient: true}
  - op: topk_softmax
    dtypes: f32
    like: {shape: [16, 64], k: 8}

  # A few long rows of those. Where there are no clusters, they run in two parts.
  - op: rmsnorm
    dtypes: bf16
    for:
      - {shape: [1, 32768], residual: true, quantize: f8e4m3}
      - {shape: [63, 29472], residual: true, quantize: f8e4m3}
      - {shape: [1, 32768], residual: true, quantize: [f8e4m3, {group: 128}]}
  - op: layernorm
    dtypes: bf16
    for:
      - {shape: [1, 32768], gamma_offset: 1}
      - {shape: [48, 14336], gamma_offset: 1}
      - {shape: [1, 32768], gamma_offset: 1, quantize: f8e4m3}
      - {shape: [7, 17360], gamma_offset: 1, quantize: f8e4m3}
  - {op: quantize, dtypes: bf16, for: {shape: [1, 32768]}}
  - {op: gated, dtypes: bf16, for: {shape: [1, 32768], quantize: f8e4m3}}
  - op: softmax
    dtypes: bf16
    for:
      - {shape: [1, 32768], scale: 0.125, mask: true}
      - {shape: [40, 30824], scale: 0.125, mask: true}

  # The rest of workloads.yaml.
  - op: layernorm
    dtypes: f32
    for: [{shape: [32768, 1024]}, {shape: [8, 4194304]}]
  - op: layernorm
    dtypes: f16
    for: {shape: [32768, 1023]}
  - op: softmax
    dtypes: f32
    for:
      - {shape: [3, 9, 1032]}
      - {shape: [512, 128256]}
      - {shape: [4, 262144]}
      - {shape: [8, 21, 512, 512], dims: 1}
  - op: softmax
    dtypes: f16
    for: [{shape: [768, 197, 197]}, {shape: [32, 1024, 1024], dims: 1}]
  - op: softmax
    dtypes: bf16
    for: {shape: [1024, 50257]}
  - op: log_softmax
    dtypes: f32
    for: {shape: [1024, 50257]}
  - op: reduce
    dtypes: f32
    for: {name: norm2, shape: [16384, 4096]}
  - op: reduce
    dtypes: bf16
    for: {name: sum, shape: [32768, 4096], dims: 0}
  - op: groupnorm
    dtypes: f32
    for:
      - {shape: [1, 320, 64, 64], groups: 32, layout: nhwc}
      - {shape: [1, 1280, 16, 16], groups: 32, layout: nhwc}
      - {shape: [256, 81, 9, 9], groups: 9, layout: nhwc}
  - op: batchnorm_train
    dtypes: f32
    for: {shape: [64, 512, 28, 28], save_stats: true}
  - op: batchnorm_infer
    dtypes: f32
    for: {shape: [64, 256, 56, 56]}
  - op: batchnorm_infer
    dtypes: f16
    for: {shape: [512, 2048, 7, 7]}
  - op: add
    dtypes: f16
    for: [{shape: [8192, 8192], other: transposed}, {shape: [64, 256, 56, 56], other: [1, 256, 1, 1]}]
  - op: permute
    dtypes: f16
    for: {shape: [64, 256, 56, 56], order: [0, 2, 3, 1]}
