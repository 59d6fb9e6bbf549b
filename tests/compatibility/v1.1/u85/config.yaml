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
target: alif-e8
goal: balanced
gates:
  outputs:
    y:
      sqnr_db: 10
      sqnr_about_mean_db: 5
