#!/usr/bin/env bash
# Runs level 1 on the GPU under each tool of NVIDIA's compute-sanitizer.
# Usage: ci/sanitize.sh TE_CHECK [further options of `te-check run`]
set -euo pipefail
te_check=${1:?usage: ci/sanitize.sh TE_CHECK [OPTIONS]}
shift
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT

for tool in memcheck racecheck synccheck; do
  printf '\n== %s\n' "$tool"
  # Without guard bytes, the sanitizer sees an access that is one byte out.
  TE_CHECK_NO_GUARD_BYTES=1 compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 \
    "$te_check" run --level 1 --backend cuda --timeout 300 --out "$results" "$@"
done
