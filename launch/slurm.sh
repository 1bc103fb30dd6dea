#!/usr/bin/env bash
# Submits lreid_jax.main with one process per GPU. The job queues itself again after pre-emption
# and at its time limit.
#   NODES=2 launch/slurm.sh --config NAME --workdir SHARED_DIR ...
# sbatch takes the partition and account from SBATCH_PARTITION and SBATCH_ACCOUNT.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
: "${PYTHON:=$ROOT/.venv/bin/python}" "${NODES:=1}" "${GPUS:=8}" "${CPUS:=4}" "${TIME:=04:00:00}"

printf -v train '%q ' env JAX_PLATFORMS=cuda "$PYTHON" -m lreid_jax.main --distributed "$@"
# Slurm signals the tasks, not this shell, and srun ends with their status: 143 after SIGTERM.
job="#!/usr/bin/env bash
srun --cpus-per-task=$CPUS $train
status=\$?
if ((status == 143)); then scontrol requeue \"\$SLURM_JOB_ID\"; fi
exit \$status"

run sbatch --job-name=lreid --nodes="$NODES" --ntasks-per-node="$GPUS" --gpus-per-node="$GPUS" \
  --cpus-per-task="$CPUS" --time="$TIME" --requeue --signal=TERM@120 --open-mode=append <<<"$job"
if $DRY_RUN; then echo "$job"; fi
