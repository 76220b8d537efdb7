"""What te-check runs: `python FOLDER TARGET`."""

import sys

if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("adapters need Python 3.9 or later; TE_CHECK_PYTHON names the interpreter")

from te_check.serve import serve

if __name__ == "__main__":
    serve(sys.argv[1])
