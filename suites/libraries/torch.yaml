description: PyTorch's backends, and its known faults. docs/findings.md explains each.
backends:
  torch-flash: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: flash}}
  torch-cudnn: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: cudnn}}
  torch-efficient: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: efficient}}
  torch-math: {base: torch, ops: "attention_*", env: {TE_CHECK_TORCH_PATH: math}}
  torch-fp8: {base: torch, ops: gemm, env: {TE_CHECK_TORCH_PATH: fp8}}
  torch-compile:
    base: torch
    ops: ["activation_*", "*norm_*", "softmax_*", cross_entropy, "rope_*"]
    env: {TE_CHECK_TORCH_PATH: compile}
