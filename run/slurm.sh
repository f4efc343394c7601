#!/bin/bash
# One shard of a grid for each task of a job array. Submit it again to resume.
#   sbatch --array=0-7 run/slurm.sh --config BASE --grid GRID --repeat 10
#SBATCH --job-name=graphgym-ext
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=12:00:00
#SBATCH --requeue

exec graphgym-ext grid --shard "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
