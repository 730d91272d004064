# One language model on three engines, ranked by speed beside its size and its KL divergence.
models:
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, shapes: [{batch: 1, sequence: 32}]}
devices:
  - {name: ort-fp32, threads: 2}
  - {name: ort-int4, precision: int4, threads: 2}
  - {name: openvino-fp32, runtime: openvino, threads: 2}
  - {name: openvino-int8, runtime: openvino, precision: int8, threads: 2}
  - {name: llama-f16, runtime: llamacpp, precision: f16, threads: 2}
  - {name: llama-q8, runtime: llamacpp, precision: q8_0, threads: 2}
  - {name: llama-q4, runtime: llamacpp, precision: q4_k_m, threads: 2}
timing: {budget_s: 20}
