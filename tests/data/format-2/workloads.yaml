# Problems recorded through CKGEN_RECORD.
version: 2
functors:
  leaky_gate: {inputs: [a, b], expr: ['max(a, slope * a) * b'], params: {slope: 0.5}}
  cubed: {inputs: [x], expr: [x * x * x], derivative: 3 * x * x}
workloads:
  - {op: leaky_gate, dtype: f32, shape: [4, 64]}
  - {op: layernorm, dtype: f32, shape: [4, 64], dims: -1, save_stats: false, epilogue: cubed}
