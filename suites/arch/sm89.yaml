arch: sm89
description: NVIDIA Ada (L4, L40, RTX 40)
vendor: nvidia
warp: 32
shared_memory: 101376
fp8: ocp
features: [mma, tf32, fp8]
matrix_cores:
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24}
  - {inputs: [tf32], products: 4, fraction_bits: 24}
  - {inputs: [fp8], products: 16, fraction_bits: 13}
