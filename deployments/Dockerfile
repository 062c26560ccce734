# One image for the flow, Prefect's server, Ray's nodes and torchrun. From the repository's root:
#     docker build --file deployments/Dockerfile --tag bert-pipeline .
# The base must be Debian or Ubuntu, with Python 3.11 or later. If it has a torch of its own, that one is kept.
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

USER root
# torch.compile needs a compiler, and KubeRay's health checks need wget. Compose's S3 port needs socat.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ socat wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/bert-pipeline
COPY . .
# PyTorch's own images mark their Python as externally managed. Nothing else lives in this image, so pip may write there.
RUN if own=$(python -c 'from importlib.metadata import version; print(version("torch"))' 2>/dev/null); then \
        sed --in-place "s/^torch==.*/torch==$own/; /^\(sympy\|setuptools\)==/d" constraints.txt; \
    fi \
    && PIP_BREAK_SYSTEM_PACKAGES=1 python -m pip install --no-cache-dir --constraint constraints.txt '.[cluster,documents]'

RUN useradd --create-home --uid 10001 bert && install --directory --owner bert /workspace
USER 10001
ENV HOME=/home/bert BERT_PIPELINE_HOME=/workspace DO_NOT_TRACK=1 RAY_USAGE_STATS_ENABLED=0
WORKDIR /home/bert
CMD ["bert-pipeline", "worker"]
