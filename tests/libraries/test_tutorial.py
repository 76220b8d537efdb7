"""docs/tutorial.md, followed step by step."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def test_each_step_ends_as_the_page_says(tmp_path):
    environment = {
        **os.environ,
        "PYTHONPATH": str(ROOT / "adapters"),
        "PYTHONDONTWRITEBYTECODE": "1",
    }

    def run(*words):
        ran = subprocess.run(
            words,
            capture_output=True,
            text=True,
            check=False,
            cwd=tmp_path,
            env=environment,
        )
        return ran.returncode, ran.stdout

    def replace(old, new):
        kernel = tmp_path / "kernel.py"
        assert f"`{old}` with `{new}`" in PAGE and old in kernel.read_text()
        kernel.write_text(kernel.read_text().replace(old, new))

    for name, code in re.findall(
        r"as `(\w+\.py)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL
    ):
        (tmp_path / name).write_text(code)
    pytest = [
        sys.executable,
        "-m",
        "pytest",
        "-p",
        "no:cacheprovider",
        "test_kernel.py",
    ]
    suites = [
        os.environ["TE_CHECK"],
        "run",
        "--adapter",
        "adapter.py",
        "--level",
        "1",
        "--filter",
        "rmsnorm_fwd",
    ]

    code, text = run(*pytest)
    assert code == 1 and "wrong: no further rounding" in text, text
    replace("total / padded.shape[-1]", "total / cols")
    code, text = run(*pytest)
    assert code == 1 and "imprecise: passes if" in text, text
    assert run(*suites)[0] == 1
    assert run(*suites, "--suite", "te-check-results/suggested.yaml")[0] == 0
    replace("(x.float() * rstd).to(x.dtype)", "(x.float() * rstd)")
    assert run(*pytest)[0] == 0 and run(*suites)[0] == 0
