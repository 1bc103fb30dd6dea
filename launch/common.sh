# shellcheck shell=bash
# Sourced by the launchers: takes --dry-run off the arguments, and defines `run`.
set -euo pipefail

# shellcheck disable=SC2034
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DRY_RUN=false
if [[ ${1:-} == --dry-run ]]; then
  DRY_RUN=true
  shift
fi
if (($# == 0)); then
  echo "usage: $0 [--dry-run] --config NAME --workdir DIR [--config.NAME=VALUE ...]" >&2
  exit 2
fi

# Runs a command, or in a dry run prints it.
run() {
  if $DRY_RUN; then
    printf '%q ' "$@"
    echo
  else
    "$@"
  fi
}
