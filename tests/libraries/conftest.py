"""The tests use the package of this checkout, with the command that TE_CHECK names."""

import os
import sys
from pathlib import Path

PACKAGE = str(Path(__file__).parents[2] / "adapters")
# The tests run in parallel processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
sys.path.insert(0, PACKAGE)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [PACKAGE, os.environ.get("PYTHONPATH")])
)
