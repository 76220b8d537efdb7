#!/usr/bin/env bash
# The wheel works in a fresh virtual environment outside the checkout, with no Rust on the PATH. So does the package
# alone, beside that command. PyTorch comes from TE_CHECK_PYTHON, or from the Python of ci/check-libraries.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${TE_CHECK_PYTHON:-$PWD/target/libraries/bin/python}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

ci/wheel.sh "$scratch"
cp -r adapters "$scratch/adapters"
cd "$scratch"
unset TE_CHECK TE_CHECK_PYTHON PYTHONPATH
cat >test_kernel.py <<'EOF'
import te_check, torch
x = torch.linspace(-3, 3, 200).bfloat16()
def test_right(): te_check.assert_correct(x.exp(), torch.exp, x)
def test_wrong(): assert te_check.judge(x.exp() * 1.1, torch.exp, x).grade == "wrong"
EOF

for package in ./*.whl ./adapters; do
  name=$(basename "$package")-venv
  "$python" -m venv --system-site-packages "$name"
  "$name/bin/pip" install --quiet "$package"
  # The second environment has no command of its own, and finds the wheel's.
  bin=${bin:-$PWD/$name/bin}
  PATH=$bin:/usr/bin:/bin "$name/bin/python" -m pytest --quiet --te-check-out "$name/results" test_kernel.py
  grep -q PASSED "$name/results/summary.md"
done
PATH=$bin:/usr/bin:/bin te-check run --level 1 --backend emu --arch sm90 --filter transpose | tail -n 2
