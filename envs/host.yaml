# The host's environment, for conda users and `snakemake --sdm conda`: see docs/cluster.md.
# Branches always get their own, from uv.
name: paceline
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - git
  - pip
  - pip:
      - onnx==1.24.0
      - onnxscript==0.7.2
      - torch==2.13.0
      - transformers==5.27.1
      - snakemake~=9.27
      - snakemake-executor-plugin-slurm~=2.8
      - filelock>=3.16
      - huggingface-hub>=1
      - jinja2>=3.1
      - markupsafe>=2
      - ml-dtypes!=0.7.0
      - msgspec>=0.19
      - numpy>=2
      - packaging>=25
      - pandas>=2.2
      - psutil>=6
      - pyarrow>=17
      - pydantic>=2.10,<3
      - pyyaml>=6
      - requests>=2.32
      - ruptures>=1.1.10
      - scikit-learn>=1.5
      - scipy>=1.13
      - tabulate>=0.9
      - typer>=0.15
      - uv>=0.10
