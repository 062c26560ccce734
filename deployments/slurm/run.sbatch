#!/usr/bin/env bash
# Raises Ray on the allocation, and runs the flow on it. Ten minutes before the time limit it saves a checkpoint
# and requeues itself. Its arguments are those of `bert-pipeline run`. With the project's environment active:
#
#     export BERT_PIPELINE_HOME=/shared/bert
#     sbatch --nodes=4 --gpus-per-node=4 --cpus-per-task=24 --mem=0 --time=50:00:00 run.sbatch --recipe bert-base
#
#SBATCH --job-name=bert-pipeline
#SBATCH --ntasks-per-node=1
#SBATCH --signal=B:USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
: "${BERT_PIPELINE_HOME:?Export it as a folder that all nodes share}"
PAUSED=75

head_name=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
head=$(python -P -c 'import socket, sys; print(socket.gethostbyname(sys.argv[1]))' "$head_name")
if [[ $head == 127.* ]] && ((SLURM_JOB_NUM_NODES > 1)); then
    echo "$head_name resolves to $head here, which the other nodes cannot reach. Mend its line in /etc/hosts." >&2
    exit 2
fi
address=$head:$((20000 + SLURM_JOB_ID % 10000))
RAY_AUTH_TOKEN=$(python -P -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0

# shellcheck disable=SC2317,SC2329  # srun calls it
start_node() {
    local address=$1 home role
    home=$(mktemp -d /tmp/ray-XXXXXX)  # short, since Ray's sockets lie in it
    # Without this file in its home, Ray's head asks cloud metadata addresses where it is running.
    echo 'provider: {type: local}' >"$home/ray_bootstrap_config.yaml"
    role=(--address "$address")
    if ((SLURM_NODEID == 0)); then
        role=(--head --node-ip-address "${address%:*}" --port "${address#*:}" --include-dashboard false --temp-dir "$home")
    else
        until (: >"/dev/tcp/${address/://}") 2>/dev/null; do sleep 1; done
    fi
    trap 'wait; rm -rf "$home"; exit' TERM
    export BERT_PIPELINE_USER_HOME=$HOME
    HOME=$home ray start --block "${role[@]}" --num-cpus "$SLURM_CPUS_ON_NODE" \
        --object-store-memory $((200 << 20)) >/dev/null &
    wait $!
}
export -f start_node
srun --overlap --kill-on-bad-exit --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}" \
    bash -c "start_node $address" &

give_up() {
    echo "Ray did not come up on all $SLURM_JOB_NUM_NODES nodes in ten minutes. Can they reach $address?" >&2
    exit 1
}
timeout 600 python -P - "$address" "$SLURM_JOB_NUM_NODES" <<'PYTHON' || give_up
import contextlib, socket, sys, time, ray

while True:
    with contextlib.suppress(OSError), socket.create_connection(sys.argv[1].split(":")):
        break
    time.sleep(1)
ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

bert-pipeline run --ray-address "$address" "$@" &
run=$!
is_ending=false
trap 'is_ending=true' USR1
trap 'wait; exit 143' TERM  # Slurm may lose track of what a script leaves behind
status=0
wait "$run" || status=$?

if $is_ending; then
    kill -USR1 "$run" 2>/dev/null || true
    # Training stops within ten steps. The other stages keep their finished parts, however they are ended.
    deadline=$(($(date --date "$(squeue --noheader --job "$SLURM_JOB_ID" --format %e)" +%s) - 30))
    while kill -0 "$run" 2>/dev/null && (($(date +%s) < deadline)); do sleep 1; done
    status=$PAUSED
    kill -0 "$run" 2>/dev/null || { wait "$run" && status=0 || status=$?; }
fi
if ((status == PAUSED)); then
    echo "Requeueing, to go on in a new allocation."
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
