# The image of the nodes, and of the machine that starts the run. Build it in the checkout:
#   docker build --file envs/Dockerfile --tag REGISTRY/paceline .
FROM python:3.11-slim-bookworm

# Snakemake needs git, Inductor a compiler, and the Vulkan targets the loader.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ git libvulkan1 \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE Snakefile /src/
COPY config /src/config
COPY envs /src/envs
COPY profiles /src/profiles
COPY rules /src/rules
COPY scripts /src/scripts
RUN pip install --no-cache-dir --constraint /src/envs/constraints.txt "/src[kubernetes]" \
    && rm -rf /src

# NVIDIA's container toolkit adds its Vulkan driver only with `graphics`.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
WORKDIR /workdir
