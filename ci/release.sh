#!/usr/bin/env bash
# Builds the release archive into FOLDER, with its checksum, and prints its path.
# Usage: ci/release.sh FOLDER [options of `cargo build`]
set -euo pipefail
folder=$(realpath -m "${1:?usage: ci/release.sh FOLDER [OPTIONS]}")
shift
cd "$(dirname "$0")/.."

cargo build --release --locked "$@"
binary="${CARGO_TARGET_DIR:-target}/release/te-check"
name="te-check-$("$binary" --version | cut -d' ' -f2)-$(uname -m)-linux"
staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT

mkdir -p "$staging/$name/completions" "$folder"
install -s "$binary" "$staging/$name/te-check"
cp -R README.md LICENSE-* docs examples "$staging/$name"
for shell in bash fish zsh; do
  "$binary" completions "$shell" >"$staging/$name/completions/te-check.$shell"
done
tar -C "$staging" --sort=name --owner=0 --group=0 -czf "$folder/$name.tar.gz" "$name"
(cd "$folder" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")
echo "$folder/$name.tar.gz"
