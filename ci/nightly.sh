#!/usr/bin/env bash
# The slower checks that need no GPU: levels 2 and 3, every arch, other seeds, random cases, planted bugs, known
# faults at every size, the headers of every Transformer Engine, aarch64, installing, shards, the workflow, and Slurm (as root).
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --locked
emulate() {
  local name=$1
  shift
  target/release/te-check run --backend emu --out "target/nightly/$name" "$@"
}

emulate level-3 --level 3
emulate every-arch --level 2 --arch sm80,sm89,sm90,sm100,sm120,gfx90a,gfx942,gfx950
# These take the paths of an arch above.
emulate newest-archs --level 1 --arch sm103,sm110,sm121,gfx1250
emulate device-judge --level 2 --arch sm90 --judge device
# A judge that disagrees leaves the verdicts to the CPU, so it fails no case.
if grep 'the CPU took over' target/nightly/device-judge/results.json; then exit 1; fi
emulate another-seed --level 2 --arch sm90 --seed "$(date -u +%Y%m%d)"
target/release/te-check explore --backend emu --seconds 300 --seed "$(date -u +%Y%m%d)" --out target/nightly/explore
target/release/te-check mutate --level 2 --backend emu --timeout 10

# Every instance of every kernel, for every arch, compiled only.
(
  # shellcheck source=ci/toolchains.sh
  source ci/toolchains.sh
  target/release/te-check build
  target/release/te-check build --judging-kernels
)

TE_CHECK_MOST_ELEMENTS=inf TE_CHECK_ALL_FORMULAS=1 ci/check-libraries.sh target/release/te-check
python3 -m venv target/venv
target/venv/bin/pip install --quiet --requirement ci/requirements.txt
target/venv/bin/python ci/check_te_headers.py target/release/te-check
ci/check-aarch64.sh
ci/check-shards.sh target/release/te-check --level 2 --backend emu
ci/check-workflow.sh
ci/check-slurm.sh target/release/te-check
ci/check-install.sh
