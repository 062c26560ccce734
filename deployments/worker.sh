#!/usr/bin/env bash
# Registers the work pool and the deployments with the server in PREFECT_API_URL, and then runs what it is sent.
set -euo pipefail
: "${PREFECT_API_URL:?Set it to the address of a Prefect server, ending in /api}"
project="$(cd "$(dirname "$0")/.." && pwd)"

prefect --no-prompt work-pool create bert-pipeline --type process --overwrite
# Deploying again would switch off a nightly schedule that someone has switched on.
if ! prefect --no-prompt deployment inspect bert-pipeline/nightly >/dev/null 2>&1; then
    prefect --no-prompt deploy --all --prefect-file "$project/prefect.yaml"
fi
exec prefect --no-prompt worker start --pool bert-pipeline --type process
