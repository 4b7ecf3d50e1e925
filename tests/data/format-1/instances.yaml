version: 1
targets: [cpu-wave64, gfx942]
instances:
  - {op: layernorm, kernel: sweep, dtypes: f16, params: {BlockSize: 64}}
  - {op: layernorm, kernel: split, dtypes: f16, params: {BlockSize: 64}}
  - {op: bilinear, kernel: map, dtypes: f32}
