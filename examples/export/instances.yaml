# The few instances that the example needs. A build of the shipped instances.yaml serves as well.
version: 1
instances:
  - {op: layernorm, kernel: row, dtypes: f32}
  - {op: softmax, kernel: row, dtypes: f32, params: {SharedKB: 64, MaxSplits: 64}}
