#!/usr/bin/env bash
# Starts Ray on the allocation, and runs the flow on it. Ten minutes before the time limit, or when it is preempted, it
# saves a checkpoint and requeues itself. Its arguments are those of `bert-pipeline run`. With the project's environment active:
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
# USR1 says that the allocation will end soon. TERM says that Slurm is ending it, and decides itself what comes next.
is_ending=false is_terminated=false
trap 'is_ending=true' USR1
trap 'is_ending=true is_terminated=true' TERM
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
BERT_PIPELINE_PREFECT_HOME=$(mktemp -d /tmp/prefect-XXXXXX)  # SQLite is not safe on a shared disk
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 BERT_PIPELINE_PREFECT_HOME

# Each node ends when this pipe closes.
exec {nodes}> >(srun --overlap --kill-on-bad-exit --export=ALL --cpus-per-task="${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}" \
    python -P -m bert_core.slurm_node "$address")
child=

# shellcheck disable=SC2317,SC2329  # the trap calls it
clean_up() {
    trap '' TERM USR1  # requeueing brings a TERM, which would cut this short
    if kill "$child" 2>/dev/null; then wait "$child" || true; fi
    rm -rf "$BERT_PIPELINE_PREFECT_HOME"
    exec {nodes}>&-
    wait  # Slurm may lose track of what a script leaves behind
}
trap clean_up EXIT

# This leaves 15 s to requeue. If Slurm names no end time, Slurm itself deals with the job when the end comes.
has_time() {
    : "${end:=$(SLURM_TIME_FORMAT=%s squeue --noheader --job "$SLURM_JOB_ID" --format %e || true)}"
    $is_terminated || [[ $end != [0-9]* ]] || (($(date +%s) < end - 15))
}

is_running() { kill -0 "$child" 2>/dev/null; }

# Sets `status` to the child's exit status, unless the allocation is ending and the child is still running.
wait_for_child() {
    while is_running && ! $is_ending; do sleep 1 || true; done
    status=$PAUSED
    is_running || { wait "$child" && status=0 || status=$?; }
}

finish() {
    if $is_terminated; then exit 143; fi
    if ((status == PAUSED)); then
        echo "Requeueing, to go on in a new allocation."
        scontrol requeue "$SLURM_JOB_ID"
    fi
    exit "$status"
}

timeout 600 python -P - "$address" "$SLURM_JOB_NUM_NODES" {nodes}>&- <<'PYTHON' &
import contextlib, socket, sys, time, ray

while True:
    with contextlib.suppress(OSError), socket.create_connection(sys.argv[1].split(":")):
        break
    time.sleep(1)
ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON
child=$!
wait_for_child
if $is_ending; then
    status=$PAUSED
    if ((${SLURM_RESTART_COUNT:-0} > 0)) && [[ $(scontrol show job "$SLURM_JOB_ID") != *PreemptTime=[0-9]* ]]; then
        echo "The job's time ran out before the run could start. Give it a longer --time." >&2
        status=2  # or it would requeue itself for ever
    fi
    finish
elif ((status != 0)); then
    echo "Ray did not come up on all $SLURM_JOB_NUM_NODES nodes in ten minutes. Can they reach $address?" >&2
    exit 1
fi

# USR1 would kill the run before it has a handler of its own. So it starts with USR1 ignored, and is asked repeatedly.
(trap '' USR1 && exec bert-pipeline run --ray-address "$address" "$@") {nodes}>&- &
child=$!
wait_for_child
if is_running; then
    # Training saves after its current step. The other stages keep their finished parts, however they are ended.
    while kill -USR1 "$child" 2>/dev/null && has_time; do sleep 1 || true; done
    wait_for_child
    if ((status == 128 + $(kill -l USR1))); then status=$PAUSED; fi  # Python gives its handlers up while it exits
fi
finish
