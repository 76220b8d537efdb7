#!/usr/bin/env bash
# Runs a selection whole and then as four shards, checks that they agree, and prints the shards' times.
# Usage: ci/check-shards.sh TE_CHECK [options of `te-check run`]
set -euo pipefail
te_check=${1:?usage: ci/check-shards.sh TE_CHECK [OPTIONS]}
shift
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

"$te_check" run "$@" --out "$out/whole"
for index in 1 2 3 4; do
  "$te_check" run "$@" --shard "$index/4" --out "$out/shards/{shard}"
done
"$te_check" merge "$out/shards" --out "$out/merged"
python3 "$(dirname "$0")/compare_shards.py" "$out/whole" "$out/merged" --shards 4
