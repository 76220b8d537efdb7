#!/usr/bin/env bash
# The release archive and `cargo install --git` each give a binary that runs level 1 from an empty folder, the Python
# packages install, and the crates can be packaged. `cargo install` takes the last commit.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

level_1() {
  (cd "$(mktemp -d -p "$scratch")" && "$1" run --level 1 --backend emu --arch sm90 | tail -n 2)
}

tar -C "$scratch" -xzf "$(ci/release.sh "$scratch")"
level_1 "$scratch"/te-check-*-linux/te-check

ci/check-wheel.sh

# With the target folder of the working tree, cargo would take that build for fresh and compile nothing of the commit.
cargo install --locked --git "file://$PWD" --root "$scratch/installed" --target-dir "$scratch/build" te-check
level_1 "$scratch/installed/bin/te-check"

# In a folder that has been used before, cargo would verify against its stale copies of the member crates.
cargo package --workspace --locked --allow-dirty --target-dir "$scratch/packages"
