#!/usr/bin/env bash
# Runs te-check as a Slurm job array with a shard for each task, waits, and merges the shards into OUT/merged.
# The exit code is that of the merge. TE_CHECK and OUT must be on a file system that the nodes share.
#
# Usage: ci/slurm.sh TE_CHECK SHARDS OUT [options of `te-check run`]
# sbatch takes its own options from the environment: SBATCH_PARTITION, SBATCH_GRES, SBATCH_TIMELIMIT and so on.
set -euo pipefail

if (($# < 3)) || [[ ! $2 =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: ci/slurm.sh TE_CHECK SHARDS OUT [options of te-check run]" >&2
  exit 2
fi
te_check=$1 shards=$2 out=$3
shift 3
command -v sbatch >/dev/null || { echo "error: sbatch is not on the PATH" >&2 && exit 2; }
if [[ -e $out/shards ]]; then
  echo "error: $out has the shards of an earlier job, which would be merged with this one's; name a new folder" >&2
  exit 2
fi

# A baseline gates the merge, which alone can tell what vanished.
run_options=() merge_options=()
while (($#)); do
  case $1 in
    --baseline) merge_options+=("$1" "${2:?--baseline needs a file}") && shift ;;
    --baseline=*) merge_options+=("$1") ;;
    *) run_options+=("$1") ;;
  esac
  shift
done
mkdir -p "$out/shards"

# Each task finds its shard itself. SIGTERM comes a minute before the time limit, which leaves time for the reports,
# and a task that is requeued goes on from its journal.
sbatch --wait --requeue --job-name=te-check --array="1-$shards" --signal=B:TERM@60 \
  --output="$out/task-%a.log" --open-mode=append \
  /dev/stdin "$te_check" run --resume --out "$out/shards/{shard}" "${run_options[@]}" <<'TASK' ||
#!/bin/sh
exec "$@"
TASK
  echo "Not every task passed; their logs are in $out" >&2

exec "$te_check" merge "$out/shards" --out "$out/merged" "${merge_options[@]}"
