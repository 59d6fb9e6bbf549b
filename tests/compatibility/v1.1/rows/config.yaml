version: 1
model: model.onnx
data: data.npz
eval_data: data.npz
output: build/model.npu
quantize:
  refine: 'off'
schedule:
  stream_input: true
check:
  simulate: 2
  analysis: 'off'
target: ra8p1
goal: memory
