arch: sm90
description: NVIDIA Hopper (H100, H200)
vendor: nvidia
warp: 32
shared_memory: 232448
fp8: ocp
features: [mma, wgmma, tf32, fp8, fp8_as_f16]
matrix_cores:
  - {inputs: [f16, bf16], products: 16, fraction_bits: 25}
  - {inputs: [tf32], products: 8, fraction_bits: 25}
  - {inputs: [fp8], products: 32, fraction_bits: 13}
