# The functor of swiglu.py, in a file, so that the command line can build, verify and time it:
#   ckgen profile swiglu --instances examples/swiglu.yaml --shape 4096,14336 --dtype bf16
version: 1
functors:
  swiglu: {inputs: [a, b], expr: "a * sigmoid(slope * a) * b", params: {slope: 1.0}}
instances:
  - {op: elementwise, functor: swiglu, kernel: map, dtypes: [f16, bf16]}
