#!/usr/bin/env bash
# Runs lreid_jax.main on all GPUs of this machine, and again if it is killed.
#   launch/gpu_node.sh --config NAME --workdir DIR ...
# On a pre-emptible machine, start this at boot and keep DIR on a lasting disk or in a bucket.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
: "${PYTHON:=$ROOT/.venv/bin/python}" "${RESTARTS:=20}"
# Without this, JAX trains on the CPU if it finds no GPU.
train=(env JAX_PLATFORMS=cuda "$PYTHON" -m lreid_jax.main "$@")
if $DRY_RUN; then
  run "${train[@]}"
  exit
fi

# The run saves its step before this script ends.
trap 'kill -TERM "$!"; wait "$!"; exit' TERM INT
for ((attempt = 0; attempt <= RESTARTS; attempt++)); do
  "${train[@]}" &
  status=0
  wait "$!" || status=$?
  ((status > 128)) || break
done
exit "$status"
