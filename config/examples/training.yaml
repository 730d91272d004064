# A training step of distilgpt2 on two releases of transformers: is it slower, and does it learn the same?
models:
  - id: distilbert/distilgpt2
    shapes: [{batch: 1, sequence: 64}]
    scenarios: [{name: train, optimizer: adamw, loss: seq-mean-token-sum, accumulate: 2}]
branches:
  - {name: old, pip: ["transformers==5.2.0"]}
  - {name: new, pip: ["transformers==5.27.1"]}
devices:
  - {name: eager, runtime: torch, threads: 2}
