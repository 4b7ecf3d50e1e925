version: 2
include: [tiles.yaml]
tiles:
  half_vectors:
    - {kernel: row, params: {BlockSize: 256, VectorSize: 8 // bytes}}
    - {kernel: row, columns: [BlockSize, VectorSize], rows: [[512, 8 // bytes]], where: not weights}
instances:
  - {op: softmax, dtypes: f16, tiles: [any_layout, half_vectors]}
  - {op: layernorm, dtypes: f32, tiles: [any_layout, half_vectors]}
  - {op: add, kernel: map, dtypes: f32}
