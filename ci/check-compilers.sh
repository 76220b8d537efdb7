#!/usr/bin/env bash
# What real toolchains can check with no GPU: the kernels for every arch, and the build with `--features hip`.
# Usage: ci/check-compilers.sh TE_CHECK, where TE_CHECK is a default build
set -euo pipefail
te_check=$(realpath "${1:?usage: ci/check-compilers.sh TE_CHECK}")
cd "$(dirname "$0")/.."
# shellcheck source=ci/toolchains.sh
source ci/toolchains.sh

# One instance of each kernel, then each path that depends on the arch. ci/nightly.sh compiles every instance.
"$te_check" build --sample
"$te_check" build --suite ci/arch-paths.yaml

# cargo is about to put the other build in its place.
kept=$(mktemp)
cp -p "$te_check" "$kept"
trap 'mv -f "$kept" "$te_check"' EXIT

export LD_LIBRARY_PATH=$HIP_PATH/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
cargo clippy --locked --all-targets --features hip -- -D warnings
# These tests spend their time in compilers, so the binary is not worth optimising.
cargo test --locked --release --features hip --config profile.release.package.te-check.opt-level=0 \
  --test hip --test bench --test build --test te_rocm -- --include-ignored

# The real runtime, with any GPU hidden from it.
status=0
said=$(HIP_VISIBLE_DEVICES='' CUDA_VISIBLE_DEVICES='' target/release/te-check run --level 1 --backend hip 2>&1) || status=$?
echo "$said"
((status == 2)) && [[ $said == *"the HIP runtime reports no device"* ]]
