# A small language model with weights of four bits, ranked beside fp32 and held to its loss.
models:
  - {id: distilgpt2, shapes: [{batch: 1, sequence: 32}]}
devices:
  - {name: fp32}
  - {name: int4, precision: int4}
timing: {budget_s: 20}
