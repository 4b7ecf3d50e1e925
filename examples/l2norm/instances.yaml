version: 1
operators: [.]
instances:
  - {op: l2norm, kernel: row, dtypes: [f16, f32]}
  - {op: l2norm, kernel: column, dtypes: f32}
  - {op: l2norm, kernel: sweep, dtypes: f32, params: {KThreadSliceSize: 4}}
