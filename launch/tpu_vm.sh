#!/usr/bin/env bash
# Runs lreid_jax.main on a Spot TPU VM with eight cores, and makes the VM again after pre-emption.
#   TPU=name ZONE=zone launch/tpu_vm.sh --config NAME --workdir gs://BUCKET/RUN ...
# The TPU is deleted when this script ends, so keep it running, as in tmux.
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
: "${TPU:?set TPU to a name for the new TPU}" "${ZONE:?set ZONE, as in ZONE=us-west4-a}"
: "${ACCELERATOR:=v5litepod-8}" "${RUNTIME:=v2-alpha-tpuv5-lite}" "${RESTARTS:=20}"

if [[ " $* " != *" --workdir"[\ =]gs://* ]]; then
  echo "a pre-empted TPU loses its disk, so --workdir must start with gs://" >&2
  exit 2
fi
tpu() { run gcloud compute tpus tpu-vm "$@" --zone="$ZONE"; }

scratch=$(mktemp -d)
exists=false # Only a TPU that this script made is ever deleted.
trap 'rm -rf "$scratch"; if $exists; then tpu delete "$TPU" --quiet; fi' EXIT
run tar -czf "$scratch/lreid.tgz" -C "$ROOT" pyproject.toml README.md LICENSE lreid_jax configs
install='mkdir -p lreid && cd lreid && tar -xzf ../lreid.tgz && python3 -m pip install -q uv &&
  python3 -m uv venv --python 3.12 env && python3 -m uv pip install --python env ".[gcs]" "jax[tpu]"'
printf -v train '%q ' lreid/env/bin/python -m lreid_jax.main "$@"

for ((attempt = 0; attempt <= RESTARTS; attempt++)); do
  tpu create "$TPU" --accelerator-type="$ACCELERATOR" --version="$RUNTIME" --spot
  exists=true
  tpu scp "$scratch/lreid.tgz" "$TPU:" --worker=all &&
    tpu ssh "$TPU" --worker=all --command="$install" &&
    tpu ssh "$TPU" --worker=all --command="$train" && exit 0
  sleep "${SETTLE_SECONDS:-120}" # The state changes only some time after the programs stop.
  if [[ $(tpu describe "$TPU" --format='value(state)') == READY ]]; then
    echo "the run failed, and not by pre-emption" >&2
    exit 1
  fi
  tpu delete "$TPU" --quiet # A Spot TPU cannot be started again.
  exists=false
done
echo "pre-empted $attempt times; run this again to go on" >&2
exit 1
