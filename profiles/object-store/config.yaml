# `paceline run --profile object-store`, for nodes that share no disk: see docs/cluster.md.
# It needs --default-storage-prefix, and cluster-generic's submit and status commands.
executor: cluster-generic
jobs: 200
shared-fs-usage: none
job-deploy-sources: true
default-storage-provider: s3
# Each further attempt asks for more memory and time.
retries: 2
# The client waits up to 20 s between tries, so a store may be away for about three minutes.
storage-s3-retries: 24
# An object appears whole or not at all, so a job that ended after its run did need not run again.
ignore-incomplete: true
# A job's name is a digest of all that decides its product.
rerun-triggers: [mtime]
