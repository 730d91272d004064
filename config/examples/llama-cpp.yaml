# Two builds of llama.cpp from conda-forge, on a model that is converted and quantised on the way.
models:
  - {id: HuggingFaceTB/SmolLM2-135M-Instruct, shapes: [{batch: 1, sequence: 128}]}
branches:
  - {name: old, conda: ["llama.cpp=6191=cpu*"]}
  - {name: new, conda: ["llama.cpp=9222=cpu*"]}
devices:
  - {name: q8, runtime: llamacpp, precision: q8_0, threads: 2}
