#!/usr/bin/env bash
# Type-checks the workspace for aarch64, the CPU of a GH200 or GB200. It links nothing and runs nothing.
# It installs Rust's library for that CPU, and a cross compiler for the crates that have C or C++ code.
set -euo pipefail
cd "$(dirname "$0")/.."
target=aarch64-unknown-linux-gnu

if ! command -v aarch64-linux-gnu-g++ >/dev/null; then
  as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends g++-aarch64-linux-gnu
fi
rustup target add "$target"

RUSTFLAGS="-D warnings" cargo check --locked --workspace --target "$target"
