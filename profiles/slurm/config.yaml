# `paceline run --profile slurm`. Each job's requests come from the config: see docs/cluster.md.
executor: slurm
jobs: 200
# Each further attempt asks for more memory and time.
retries: 2
latency-wait: 60
slurm-logdir: results/logs/slurm
# squeue works on every cluster; sacct needs its accounting.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 8
seconds-between-status-checks: 5
