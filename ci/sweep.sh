#!/usr/bin/env bash
# Looks for false alarms: runs ci/sweep.yaml once for each seed, and counts the cases of each status.
# Usage: ci/sweep.sh TE_CHECK OUT FIRST_SEED LAST_SEED [OPTION...], such as --backend cuda,te,torch
set -euo pipefail
usage="usage: ci/sweep.sh TE_CHECK OUT FIRST_SEED LAST_SEED [OPTION...]"
te_check=${1:?$usage} out=${2:?$usage} first=${3:?$usage} last=${4:?$usage}
shift 4

status=0
folders=()
for seed in $(seq "$first" "$last"); do
  folders+=("$out/seed-$seed")
  "$te_check" run --suite "$(dirname "$0")/sweep.yaml" --seed "$seed" --out "$out/seed-$seed" "$@" || status=$?
  ((status < 2)) || exit "$status"
done
"$te_check" merge "${folders[@]}" --out "$out/all"
