#!/usr/bin/env bash
# The slower checks that need no GPU: level 3, every arch, other seeds, shards, the workflow, and Slurm (as root).
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --locked
emulate() {
  local name=$1
  shift
  target/release/te-check run --backend emu --out "target/nightly/$name" "$@"
}

emulate level-3 --level 3
emulate other-archs-1 --level 1 --arch sm80,sm89,sm100,gfx90a
emulate other-archs-2 --level 2 --arch sm120,gfx950
emulate another-seed --level 2 --arch sm90 --seed "$(date -u +%Y%m%d)"

ci/check-shards.sh target/release/te-check --level 2 --backend emu
ci/check-workflow.sh
ci/check-slurm.sh target/release/te-check
