version: 1
targets: [cpu-wave64]
instances:
  - {op: rmsnorm_backward, kernel: sweep, dtypes: f16}
  - {op: rmsnorm_backward, kernel: band, dtypes: f16}
  - {op: weight_gradient, kernel: sweep, dtypes: f16}
  - {op: softmax, kernel: sweep, dtypes: f16}
  - {op: softmax, kernel: packed, dtypes: f16}
  - {op: softmax, kernel: column, dtypes: f16}
  - {op: softmax, kernel: row, dtypes: f16, params: {EdgeElements: [0, 2], MaxSplits: 64}}
  - {op: add, kernel: map, dtypes: f16, params: {ScalarPerVector: [1, 8]}}
  - {op: add, kernel: tile, dtypes: f16, params: {InScalarPerVector: 4, OutScalarPerVector: 4}}
