#!/usr/bin/env bash
# Has actionlint check the GitHub workflow. If it is not on the PATH, micromamba installs it under target/.
set -euo pipefail
cd "$(dirname "$0")/.."

PATH=$PATH:$PWD/target/actionlint/bin
if ! command -v actionlint >/dev/null; then
  command -v micromamba >/dev/null || { echo "error: install actionlint, or micromamba to fetch it" >&2 && exit 2; }
  micromamba create --yes --quiet --prefix "$PWD/target/actionlint" --channel conda-forge actionlint
fi
actionlint .github/workflows/*.yml
