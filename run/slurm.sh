#!/bin/bash
# One shard of a grid for each task of a job array. Submit it again to resume.
#   sbatch --array=0-7 run/slurm.sh --config BASE --grid GRID --repeat 10
# To repeat only some of its tasks: SHARDS=8 sbatch --array=3,5 run/slurm.sh ...
#SBATCH --job-name=graphgym-ext
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --requeue

first=${SLURM_ARRAY_TASK_MIN:-0} count=${SLURM_ARRAY_TASK_COUNT:-1}
last=${SLURM_ARRAY_TASK_MAX:-$((first + count - 1))}
if [ -z "$SHARDS" ] && ((first > 1 || last - first + 1 != count || ${SLURM_ARRAY_TASK_ID:-0} > count)); then
  echo "error: this array is only part of one. Set SHARDS to the size of the whole array." >&2
  exit 2
fi
exec graphgym-ext grid --shard "${SLURM_ARRAY_TASK_ID:-0}/${SHARDS:-$count}" "$@"
