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
stages:
  detect:
    head: yolov8
    score: 0.5
    max: 4
task:
  kind: detection
  pictures: false
