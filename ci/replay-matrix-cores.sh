#!/usr/bin/env bash
# Replays steps that were recorded on real matrix cores through the emulated ones, which must give the same bits.
# Usage: ci/replay-matrix-cores.sh TE_CHECK FOLDER. The folder has a file GPU-DTYPE.txt for each set of steps.
set -euo pipefail
te_check=$1 folder=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for pair in A100=sm80 L40S=sm89 H100=sm90 B200=sm100; do
  sets=()
  for file in "$folder/${pair%=*}"-*.txt; do
    name=$(basename "$file" .txt)
    dtype=${name#*-}
    if [[ $name == H100-e* ]]; then
      # These sets list a c that the instruction was not given.
      awk -F'|' -v OFS='|' '{ $3 = " 00000000 "; print }' "$file" > "$work/$name.txt"
      file=$work/$name.txt
    fi
    sets+=("${dtype/fp16/f16}=$file")
  done
  "$te_check" probe --backend emu --arch "${pair#*=}" --replay "${sets[@]}"
done
