# A real regression: ONNX Runtime 1.21 made the LRN operator several times slower.
# In a checkout, `make regression` runs it.
models:
  - id: config/examples/lrn.onnx # one LRN node, as in AlexNet

branches:
  - {name: ort-1.20, pip: [onnxruntime==1.20.1]}
  - {name: ort-1.21, pip: [onnxruntime==1.21.0]}
