arch: sm80
description: NVIDIA Ampere (A100)
vendor: nvidia
warp: 32
shared_memory: 166912
fp8: ocp
features: [mma, tf32]
matrix_cores:
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24}
  - {inputs: [tf32], products: 4, fraction_bits: 24}
