# Written by `ckgen tune`. A problem has kept/reduced lengths and tensor:dtype[strides]@alignment.
version: 1
entries:
- device: CPU (x86_64)
  target: cpu-wave64
  problem: layernorm compute:f32 512/64 x:f16[64,1]@16 gamma:f16[0,1]@16 beta:f16[0,1]@16 y:f16[64,1]@16
  instance: layernorm_split_f16_b64
  time_us: 103968.417
