# Did a transformers upgrade change the exported graph, or its speed?
models:
  - id: sentence-transformers/all-MiniLM-L6-v2
    shapes: [{batch: 1, sequence: 64}, {batch: 8, sequence: 128}]

branches:
  - {name: transformers-4, pip: [transformers==4.57.1]}
  - {name: transformers-5}
