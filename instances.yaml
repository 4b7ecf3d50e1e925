# The instances that ckgen ships. docs/yaml.md has the format and docs/kernels.md the parameters.
version: 1
instances:
  - op: &rows [layernorm, rmsnorm, softmax, log_softmax]
    kernel: row
    dtypes: &dtypes [f16, bf16, f32]
    columns: [BlockSize, VectorsPerThread, EdgeElements, SharedKB, MaxSplits]
    rows:
      - [1024, 1, 0, 0, 1]
      - [512, 4, 0, 0, 1]
      - [512, 4, 1, 0, 1]
      - [256, 4, 1, 64, 1024]
  - op: &families [groupnorm, batchnorm_train, layernorm_backward, rmsnorm_backward, groupnorm_backward, batchnorm_backward, softmax_backward, log_softmax_backward, weight_gradient]
    kernel: row
    dtypes: *dtypes
    params: {VectorsPerThread: 2, EdgeElements: 1, SharedKB: 48, MaxSplits: 1024, Contiguous: 0, IndexBits: 32}
  - {op: groupnorm, kernel: row, dtypes: *dtypes, params: {Contiguous: 0, WeightsPerVector: [1, 2]}}
  - {op: weight_gradient, kernel: column, dtypes: *dtypes, params: {WeightsPerVector: [1, 2]}}
  - {op: *rows, kernel: column, dtypes: *dtypes, params: {IndexBits: 32}}
  - {op: *families, kernel: column, dtypes: *dtypes, params: {IndexBits: 32}}
  - {op: *rows, kernel: sweep, dtypes: [f16, bf16, f32, f64], params: {KThreadSliceSize: 4}}
  - {op: *families, kernel: sweep, dtypes: [f16, bf16, f32, f64], params: {KThreadSliceSize: 4}}
  - {op: reduce, functor: [sum, max], kernel: row, dtypes: *dtypes, params: {SharedKB: 32, EdgeElements: 1, MaxSplits: 4096}}
  - {op: reduce, functor: [sum, max], kernel: column, dtypes: *dtypes}
  - {op: reduce, functor: [sum, max], kernel: split, dtypes: *dtypes, params: {KThreadSliceSize: 4}}
  - {op: [batchnorm_infer, permute, add], kernel: map, dtypes: *dtypes, params: {IndexBits: [32, 64]}}
  - {op: batchnorm_infer, kernel: map, dtypes: f16, params: {WeightsPerVector: [1, 2, 8]}}
  - {op: [batchnorm_infer, permute, add], kernel: tile, dtypes: *dtypes, params: {InScalarPerVector: [[1], [4]], OutScalarPerVector: [[1], [4]]}}
  - {op: *rows, kernel: packed, dtypes: *dtypes, params: {BlockSize: 128}}
  - {op: [layernorm_backward, rmsnorm_backward], kernel: band, dtypes: *dtypes, params: {BlockSize: 512}}
