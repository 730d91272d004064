# The host's environment, for `snakemake --sdm conda`. Branches always get their own, from uv.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - git
  - pip
