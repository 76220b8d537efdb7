#!/usr/bin/env bash
# What real toolchains can check with no GPU: the kernels for every arch, and the binding to ROCm.
# Usage: ci/check-compilers.sh TE_CHECK
set -euo pipefail
te_check=$(realpath "${1:?usage: ci/check-compilers.sh TE_CHECK}")
cd "$(dirname "$0")/.."
# shellcheck source=ci/toolchains.sh
source ci/toolchains.sh

# One instance of each kernel, then each path that depends on the arch. ci/nightly.sh compiles every instance.
"$te_check" build --sample
"$te_check" build --suite ci/arch-paths.yaml
"$te_check" build --judging-kernels --arch sm90,gfx942,gfx950

cargo test --locked --release --test build -- --ignored
# This feature holds the declarations of HIP's functions against those of hip-sys.
cargo clippy --locked --features hip -- -D warnings

# The real runtime, with any GPU hidden from it.
said=$(HIP_VISIBLE_DEVICES='' CUDA_VISIBLE_DEVICES='' "$te_check" doctor 2>&1 | grep '^hip ')
echo "$said"
[[ $said == *"the HIP runtime reports no device"* ]]
