# Only the command line needs this file. It loads the operator, and says what `ckgen build` compiles.
version: 2
include: [shipped_tiles]
operators: [.]
instances:
  - {op: l2norm, dtypes: [f16, f32], tiles: [generic, rows, odd_rows]}
