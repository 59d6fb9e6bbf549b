# A model with an operator that npuc does not know, supplied in C. See docs/guide/custom-operators.md.
model: ../samples/custom/edges.onnx
output: ../build/edges.npu
data: ../samples/calib.npz

custom_operators:
  com.example.Polar:
    source: ../samples/custom/polar.c
    function: polar
    outputs: [{like: 0}, {like: 0}]
