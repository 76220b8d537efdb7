#!/usr/bin/env bash
# Builds a wheel with the command and the Python package. Whoever installs it needs no Rust. Usage: ci/wheel.sh FOLDER
set -euo pipefail
folder=$(realpath --canonicalize-missing "${1:?usage: ci/wheel.sh FOLDER}")
cd "$(dirname "$0")/.."

python3 -m venv target/maturin
target/maturin/bin/pip install --quiet 'maturin>=1.9,<2'
target/maturin/bin/maturin build --release --locked --out "$folder"
