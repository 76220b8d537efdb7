arch: sm100
description: NVIDIA Blackwell (B200)
vendor: nvidia
warp: 32
shared_memory: 232448
fp8: ocp
features: [mma, tf32, fp8, fp8_as_f16, mxfp8, fp4]
matrix_cores:
  - {inputs: [f16, bf16], products: 16, fraction_bits: 25}
  - {inputs: [tf32], products: 8, fraction_bits: 25}
  - {inputs: [fp8, mxfp8], products: 32, fraction_bits: 25}
  - {inputs: [fp4], products: 64, fraction_bits: 35}
