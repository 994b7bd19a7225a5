#!/bin/bash
# Daemons on storage nodes and a torchrun job on GPU nodes, which requeues itself until it is done.
# From the repository's root: sbatch deploy/train.sbatch [ARGUMENTS OF train_imagenet.py]
#
#SBATCH --job-name=imagenet --time=4:00:00 --signal=B:USR1@180 --requeue --open-mode=append
#SBATCH --partition=gpu --nodes=4 --ntasks-per-node=1 --gpus-per-node=8 --exclusive
#SBATCH hetjob
#SBATCH --partition=storage --nodes=2 --ntasks-per-node=1 --cpus-per-task=8 --time=4:00:00
set -euo pipefail

data=${DATA:-/data}                # on each storage node: a copy of the dataset, or a part
run=${RUN:-$PWD/run-$SLURM_JOB_ID} # on a file system that all nodes share
port=$((20000 + SLURM_JOB_ID % 10000)) # jobs may share a storage node

mkdir -p "$run"
EMLIO_TOKEN=$(openssl rand -hex 32)
export EMLIO_TOKEN
(umask 077 && echo "$EMLIO_TOKEN" >"$run/tokens")

# The daemons end with the job. Ranks wait for one that is still starting or indexing.
srun --het-group=1 --job-name=serve \
    emlio serve train="$data/train" val="$data/val" --listen "0.0.0.0:$port" --token-file "$run/tokens" &
daemons=$(scontrol show hostnames "$SLURM_JOB_NODELIST_HET_GROUP_1" | sed "s/$/:$port/" | paste -sd,)

srun --het-group=0 --job-name=train --kill-on-bad-exit \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES_HET_GROUP_0" --nproc-per-node="${RANKS_PER_NODE:-gpu}" \
    --rdzv-backend=c10d --rdzv-endpoint="$SLURMD_NODENAME" --rdzv-id="$SLURM_JOB_ID" \
    examples/train_imagenet.py "emlio://$daemons/train" "emlio://$daemons/val" \
    --checkpoint "$run/checkpoint.pt" "$@" &
training=$!

# Shortly before the time limit. Only the ranks get SIGTERM: they may need one more batch.
save_and_requeue() {
    squeue --steps --jobs="$SLURM_JOB_ID" --noheader --format='%j %i' |
        sed -n 's/^train //p' | xargs --no-run-if-empty scancel --signal=TERM
    wait "$training" || scontrol requeue "$SLURM_JOB_ID"
    exit
}
trap save_and_requeue USR1
wait "$training"
