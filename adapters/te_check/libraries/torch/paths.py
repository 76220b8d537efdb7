"""Which of PyTorch's implementations a backend stands for."""

from .. import chosen

PATH = chosen("TE_CHECK_TORCH_PATH", ("any", "flash", "cudnn", "efficient", "math", "fp8", "compile"))
