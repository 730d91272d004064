# Which runtime and precision is fastest on this CPU, within its tolerance?
models:
  - {id: bert-base-cased, shapes: [{batch: 1, sequence: 128}]}

devices:
  - {name: ort-fp32, threads: 2}
  - {name: ort-int8, threads: 2, precision: int8}
  - {name: openvino-fp32, threads: 2, runtime: openvino}
  - {name: openvino-bf16, threads: 2, runtime: openvino, precision: bf16, optional: true}
  - {name: torch-eager, threads: 2, runtime: torch}
  - {name: torch-inductor, threads: 2, runtime: torch, options: {mode: inductor}}
