version: 1
operators: [.]
instances:
  - op: matmul
    kernel: tiled
    dtypes: [f16, f32]
    columns: [BlockSize, MPerBlock, NPerBlock, KPerBlock]
    rows:
      - [256, 64, 64, 16]
      - [64, 16, 32, 8]
