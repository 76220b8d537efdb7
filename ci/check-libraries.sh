#!/usr/bin/env bash
# Runs the adapters for PyTorch and JAX, and the tests of formulas, on the CPU. Usage: ci/check-libraries.sh TE_CHECK
# Unless TE_CHECK_PYTHON names a Python that has both and the other packages below, it installs one under target/.
set -euo pipefail
te_check=$(realpath "${1:?usage: ci/check-libraries.sh TE_CHECK}")
cd "$(dirname "$0")/.."

if [[ -z ${TE_CHECK_PYTHON:-} ]]; then
  prefix=$PWD/target/libraries
  export TE_CHECK_PYTHON=$prefix/bin/python
  packages=(jax==0.11.2 pytest==9.2.0 pytest-xdist pyyaml==6.0.5 safetensors)
  if command -v micromamba >/dev/null; then
    [[ -x $TE_CHECK_PYTHON ]] ||
      micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge python=3.12 pip 'pytorch=2.13.0=cpu_generic*'
  else
    # PyPI's build runs on the CPU too, but brings gigabytes of CUDA with it.
    python3 -m venv "$prefix"
    packages=(torch==2.13.0 'jax<0.12' pytest==9.2.0 pytest-xdist pyyaml==6.0.5 safetensors)
  fi
  "$TE_CHECK_PYTHON" -m pip install --quiet --root-user-action ignore "${packages[@]}"
fi

"$te_check" run --backend torch --level 1 --out target/torch-results
TE_CHECK=$te_check "$TE_CHECK_PYTHON" -m pytest --quiet -p no:cacheprovider --numprocesses auto --maxprocesses 8 --dist worksteal tests/libraries
