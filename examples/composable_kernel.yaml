# The tiles that Composable Kernel (CK) ships for forward normalization, softmax, batchnorm inference,
# permute-scale and transpose, in CK's order and spellings. They run in ckgen's own kernels.
#
# The numbers are from https://github.com/ROCm/composable_kernel at commit 8e22e1ae31, which is
# copyright Advanced Micro Devices, Inc., under the MIT licence.
#
# All of CK's 310 entries (a tile with its types) are here. Its f8 is gfx942's, f8e4m3fnuz.
version: 1
targets: [gfx942]
instances:
  # Normalization. In f16, CK keeps the saved statistics in f16 too.
  - op: [layernorm, groupnorm]
    kernel: sweep
    dtypes: [&f16 {x: f16, stats: f16}]
    columns: &normalization
      [BlockSize, MThreadClusterSize, KThreadClusterSize, MThreadSliceSize, KThreadSliceSize,
       XYSrcVectorDim, XSrcVectorSize, GammaSrcVectorDim, GammaSrcVectorSize, BetaSrcVectorDim,
       BetaSrcVectorSize, YDstVectorSize, SaveMeanInvStdDstVectorSize]
    rows: &normalization_f16
      - [ 128, 1,  128, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 256, 1,  256, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 512, 1,  512, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [1024, 1, 1024, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 256, 1,  256, 1,  2, 1, 2, 1, 2, 1, 2, 2, 1]
      - [ 256, 1,  256, 1,  4, 1, 4, 1, 4, 1, 4, 4, 1]
      - [  64, 1,   64, 1,  8, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 128, 1,  128, 1,  8, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 128, 1,  128, 1, 16, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 128, 1,  128, 1, 32, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 256, 1,  256, 1,  8, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 256, 1,  256, 1, 16, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 256, 1,  256, 2, 16, 1, 8, 1, 8, 1, 8, 8, 2]
      - [ 256, 1,  256, 1, 32, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 512, 1,  512, 1,  8, 1, 8, 1, 8, 1, 8, 8, 1]
      - [ 512, 1,  512, 1, 16, 1, 8, 1, 8, 1, 8, 8, 1]
      - [1024, 1, 1024, 1,  8, 1, 8, 1, 8, 1, 8, 8, 1]
      - [1024, 1, 1024, 1, 16, 1, 8, 1, 8, 1, 8, 8, 1]

  - op: [layernorm, groupnorm]
    kernel: sweep
    dtypes: [f32]
    columns: *normalization
    rows: &normalization_f32
      - [ 128, 1,  128, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 256, 1,  256, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 512, 1,  512, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [1024, 1, 1024, 1,  1, 1, 1, 1, 1, 1, 1, 1, 1]
      - [ 256, 1,  256, 1,  2, 1, 2, 1, 2, 1, 2, 2, 1]
      - [ 128, 1,  128, 1,  4, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 128, 1,  128, 1,  8, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 128, 1,  128, 1, 16, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 128, 1,  128, 1, 32, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 256, 1,  256, 1,  4, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 256, 1,  256, 1,  8, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 256, 1,  256, 1, 16, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 256, 1,  256, 2, 16, 1, 4, 1, 4, 1, 4, 4, 2]
      - [ 256, 1,  256, 1, 32, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 512, 1,  512, 1,  4, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 512, 1,  512, 1,  8, 1, 4, 1, 4, 1, 4, 4, 1]
      - [ 512, 1,  512, 2,  8, 1, 4, 1, 4, 1, 4, 4, 2]
      - [1024, 1, 1024, 1,  4, 1, 4, 1, 4, 1, 4, 4, 1]
      - [1024, 1, 1024, 1,  8, 1, 4, 1, 4, 1, 4, 4, 1]

  # CK's set f16_f32_f32_f16.
  - op: groupnorm
    epilogue: swish
    kernel: sweep
    dtypes: [&mixed {x: f16, gamma: f32, beta: f32, y: f16}]
    columns: *normalization
    rows: *normalization_f32

  # Normalization's generic tile, which accepts any shape.
  - op: [layernorm, groupnorm]
    kernel: sweep
    dtypes: [*f16, f32]
    columns: *normalization
    rows: &generic
      - [64, 1, 64, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]

  - op: groupnorm
    epilogue: swish
    kernel: sweep
    dtypes: [*mixed]
    columns: *normalization
    rows: *generic

  # Split-K normalization has the same tiles.
  - op: [layernorm, groupnorm]
    kernel: split
    dtypes: [*f16]
    columns: &split_k
      [BlockSize, MThreadClusterSize, KThreadClusterSize, MThreadSliceSize, KThreadSliceSize,
       XYVectorDim, XSrcVectorSize, GammaSrcVectorDim, GammaSrcVectorSize, BetaSrcVectorDim,
       BetaSrcVectorSize, YDstVectorSize, SaveMeanInvStdDstVectorSize]
    rows: *normalization_f16

  - op: [layernorm, groupnorm]
    kernel: split
    dtypes: [f32]
    columns: *split_k
    rows: *normalization_f32

  - op: groupnorm
    epilogue: swish
    kernel: split
    dtypes: [*mixed]
    columns: *split_k
    rows: *normalization_f32

  # Softmax.
  - op: softmax
    kernel: sweep
    dtypes: [f16]
    columns: &softmax
      [BlockSize, MThreadClusterSize, KThreadClusterSize, MThreadSliceSize, KThreadSliceSize,
       InSrcVectorDim, InSrcVectorSize, OutDstVectorSize]
    rows:
      - [256, 8,  32, 1,  8, 1, 1, 1]
      - [256, 8,  32, 1,  8, 1, 8, 8]
      - [256, 4,  64, 1,  8, 1, 8, 8]
      - [256, 2, 128, 1,  8, 1, 8, 8]
      - [256, 2, 128, 1, 16, 1, 8, 8]
      - [256, 2, 128, 1, 32, 1, 8, 8]
      - [256, 1, 256, 1,  8, 1, 8, 8]
      - [256, 1, 256, 1, 16, 1, 8, 8]
      - [256, 1, 256, 1, 32, 1, 8, 8]
      - [256, 8,  32, 8,  4, 0, 1, 1]
      - [256, 8,  32, 8,  4, 0, 8, 4]
      - [ 64, 8,   8, 1,  1, 1, 1, 1]

  - op: softmax
    kernel: sweep
    dtypes: [f32]
    columns: *softmax
    rows:
      - [256, 8,  32, 1,  8, 1, 1, 1]
      - [256, 8,  32, 1,  8, 1, 4, 4]
      - [256, 4,  64, 1,  8, 1, 4, 4]
      - [256, 2, 128, 1,  8, 1, 4, 4]
      - [256, 2, 128, 1, 16, 1, 4, 4]
      - [256, 2, 128, 1, 32, 1, 4, 4]
      - [256, 1, 256, 1,  8, 1, 4, 4]
      - [256, 1, 256, 1, 16, 1, 4, 4]
      - [256, 1, 256, 1, 32, 1, 4, 4]
      - [256, 8,  32, 8,  4, 0, 1, 1]
      - [256, 8,  32, 8,  4, 0, 4, 4]
      - [ 64, 8,   8, 1,  1, 1, 1, 1]

  # Batchnorm inference. The inputs are x, mean, variance, scale and bias.
  - op: batchnorm_infer
    kernel: tile
    dtypes: [f16, bf16, f32]
    columns: &tile
      [BlockSize, M0PerBlock, M1PerBlock, M0PerThread, M1PerThread,
       ThreadClusterArrangeOrder, InScalarPerVectorSeq, OutScalarPerVectorSeq]
    rows:
      - [64,  8,  8, 1, 1, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [2, 1, 1, 1, 1], [2]]
      - [64, 16, 16, 2, 2, [1, 0], [1, 2, 2, 2, 2], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [2, 2, 2, 2, 2], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 32, 32, 4, 4, [1, 0], [2, 1, 1, 1, 1], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [1, 2, 2, 2, 2], [1]]
      - [64, 32, 32, 4, 4, [1, 0], [2, 2, 2, 2, 2], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [4, 1, 1, 1, 1], [4]]
      - [64, 32, 32, 4, 4, [1, 0], [1, 4, 4, 4, 4], [1]]
      - [64, 32, 32, 4, 4, [1, 0], [4, 2, 2, 2, 2], [4]]
      - [64, 32, 32, 4, 4, [1, 0], [2, 4, 4, 4, 4], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [4, 4, 4, 4, 4], [4]]

  - op: batchnorm_infer
    kernel: tile
    dtypes: [f64]
    columns: *tile
    rows:
      - [64,  8,  8, 1, 1, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [2, 1, 1, 1, 1], [2]]
      - [64, 16, 16, 2, 2, [1, 0], [1, 2, 2, 2, 2], [1]]
      - [64, 16, 16, 2, 2, [1, 0], [2, 2, 2, 2, 2], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [1, 1, 1, 1, 1], [1]]
      - [64, 32, 32, 4, 4, [1, 0], [2, 1, 1, 1, 1], [2]]
      - [64, 32, 32, 4, 4, [1, 0], [1, 2, 2, 2, 2], [1]]
      - [64, 32, 32, 4, 4, [1, 0], [2, 2, 2, 2, 2], [2]]

  # Permute-scale: elementwise("scale", x, out=view), where the view's strides do the permuting.
  - op: elementwise
    functor: scale
    kernel: tile
    dtypes: [f16, f32, {x: f32, y: f8e4m3fnuz}]
    columns: *tile
    rows:
      - [256,  64,  64, 4, 4, [1, 0], [4], [4]]
      - [256, 128,  32, 4, 4, [1, 0], [4], [4]]
      - [256,  32, 128, 4, 4, [1, 0], [4], [4]]
      - [128,  64,  32, 4, 4, [1, 0], [4], [4]]
      - [128,  32,  64, 4, 4, [1, 0], [4], [4]]
      - [128,  16, 128, 4, 4, [1, 0], [4], [4]]
      - [128, 128,  16, 4, 4, [1, 0], [4], [4]]
      - [ 64,  32,  32, 4, 4, [1, 0], [4], [4]]
      - [ 64,  16,  64, 4, 4, [1, 0], [4], [4]]
      - [ 64,  64,  16, 4, 4, [1, 0], [4], [4]]
      - [ 32,  32,  16, 4, 4, [1, 0], [4], [4]]
      - [ 32,  16,  32, 4, 4, [1, 0], [4], [4]]
      - [256, 128, 128, 8, 8, [1, 0], [8], [8]]
      - [256, 256,  64, 8, 8, [1, 0], [8], [8]]
      - [256,  64, 256, 8, 8, [1, 0], [8], [8]]
      - [128, 128,  64, 8, 8, [1, 0], [8], [8]]
      - [128,  64, 128, 8, 8, [1, 0], [8], [8]]
      - [128,  32, 256, 8, 8, [1, 0], [8], [8]]
      - [128, 256,  32, 8, 8, [1, 0], [8], [8]]
      - [ 64,  64,  64, 8, 8, [1, 0], [8], [8]]
      - [ 64,  32, 128, 8, 8, [1, 0], [8], [8]]
      - [ 64, 128,  32, 8, 8, [1, 0], [8], [8]]
      - [ 32,  64,  32, 8, 8, [1, 0], [8], [8]]
      - [ 32,  32,  64, 8, 8, [1, 0], [8], [8]]
      - [256,  64,  64, 4, 4, [1, 0], [1], [1]]
      - [256, 128,  32, 4, 4, [1, 0], [1], [1]]
      - [256,  32, 128, 4, 4, [1, 0], [1], [1]]
      - [128,  64,  32, 4, 4, [1, 0], [1], [1]]
      - [128,  32,  64, 4, 4, [1, 0], [1], [1]]
      - [128,  16, 128, 4, 4, [1, 0], [1], [1]]
      - [128, 128,  16, 4, 4, [1, 0], [1], [1]]
      - [ 64,  32,  32, 4, 4, [1, 0], [1], [1]]
      - [ 64,  16,  64, 4, 4, [1, 0], [1], [1]]
      - [ 64,  64,  16, 4, 4, [1, 0], [1], [1]]
      - [ 32,  32,  16, 4, 4, [1, 0], [1], [1]]
      - [ 32,  16,  32, 4, 4, [1, 0], [1], [1]]

  # Transpose, likewise.
  - op: elementwise
    functor: pass_through
    kernel: tile
    dtypes: [f16, f32]
    columns: *tile
    rows:
      - [256, 128, 128, 8, 8, [1, 0], [8], [8]]
      - [ 64,  64,  64, 8, 8, [1, 0], [8], [8]]
      - [256,  64,  64, 4, 4, [1, 0], [4], [4]]
      - [ 64,  32,  32, 4, 4, [1, 0], [4], [4]]
      - [256,  64,  64, 4, 4, [1, 0], [1], [1]]
      - [ 64,  32,  32, 4, 4, [1, 0], [1], [1]]
