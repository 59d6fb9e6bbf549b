version: 1
model: model.onnx
data: data.npz
eval_data: data.npz
output: build/model.npu
quantize:
  refine: 'off'
schedule:
  effort: quick
check:
  simulate: 2
  analysis: 'off'
state:
  present: past
