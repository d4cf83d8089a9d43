#!/bin/bash
# Run `lit-seq fit` under SLURM, through pre-emptions and time limits. Flags before the script replace those below:
#
#   sbatch --nodes 2 --ntasks-per-node 4 --gpus-per-node 4 scripts/launch/slurm.sh --config translation/base ... --out runs/x
#
#SBATCH --job-name=lit-seq
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -u
export PYTHONSAFEPATH=1  # `python -m` would let any .py file in the working folder be imported

[ -n "${SLURM_JOB_GPUS:-}" ] || echo "SLURM gave this job no GPU. To train on GPUs, give sbatch --gpus-per-node." >&2

# Five minutes before the time limit, have the ranks save and stop. On pre-emption SLURM signals them itself, and
# requeues the job.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# In SLURM 22.05, srun does not inherit --cpus-per-task from sbatch.
srun --kill-on-bad-exit=1 --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" \
    "${PYTHON:-python}" -m lit_seq fit "$@" --ckpt_path last \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" &
ranks=$!
wait $ranks
status=$?
if $out_of_time; then
    wait $ranks  # the signal ended the first wait
    status=$?
    [ $status -eq 0 ] || scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
