#!/usr/bin/env bash
# As tpu_vm.sh, on a slice of several hosts.
#   TPU=name ZONE=zone launch/tpu_pod.sh --config NAME --workdir gs://BUCKET/RUN ...
ACCELERATOR=${ACCELERATOR:-v5litepod-32} exec "$(dirname "$0")/tpu_vm.sh" "$@" --distributed
