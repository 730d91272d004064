# A nightly job on Slurm: paceline run --profile slurm. See docs/cluster.md.
models:
  - {id: "suite:bert", shapes: {batch: [1, 8], sequence: [32, 128]}}
  - {id: resnet-50, shapes: {batch: [1, 32]}}
  - {id: distilgpt2, shapes: {sequence: 128, new_tokens: 32}}

branches:
  - {name: release, pip: [onnxruntime-gpu==1.22.0]}
  - {name: candidate, pip: [onnxruntime-gpu==1.23.2]}

devices:
  - {name: epyc, threads: 64, resources: {slurm_partition: cpu, constraint: genoa}}
  - &a100
    name: a100-cuda
    target: cuda
    precision: fp16
    setup: [module load cuda/12 cudnn/9 tensorrt/10]
    resources: {slurm_partition: gpu, gpu_model: a100}
  - {<<: *a100, name: a100-tensorrt, target: tensorrt}
