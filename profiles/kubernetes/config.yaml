# `paceline run --profile kubernetes`: see docs/cluster.md.
# It needs --default-storage-prefix, and --container-image with an image of envs/Dockerfile.
executor: kubernetes
jobs: 200
default-resources:
  # A job gets limits only with this, and Kubernetes gives no card without a limit.
  scale: 0
  # A job installs its environments in its own folder.
  disk_mb: 20000
default-storage-provider: s3
# Each further attempt asks for more memory and time.
retries: 2
# The client waits up to 20 s between tries, so a store may be away for about three minutes.
storage-s3-retries: 24
# An object appears whole or not at all, so a job that ended after its run did need not run again.
ignore-incomplete: true
# A job's name is a digest of all that decides its product.
rerun-triggers: [mtime]
