# yaml-language-server: $schema=schema.json
models:
  - id: google-bert/bert-base-cased # a Hub id, a folder or an .onnx file
    name: bert
    opset: 18
    shapes: [{batch: 1, sequence: 128}]

branches: # the first is the baseline
  - {name: ort-1.23, pip: [onnxruntime==1.23.2]}
  - {name: ort-1.32, pip: [onnxruntime==1.32.0]}

devices:
  - {name: cpu, runtime: onnxruntime, target: cpu, precision: fp32, threads: 2}

timing:
  threshold: 0.02 # the smallest change that matters
  budget_s: 40 # the most seconds for a heat
