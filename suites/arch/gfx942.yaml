arch: gfx942
description: AMD CDNA 3 (MI300, MI325)
vendor: amd
warp: 64
shared_memory: 65536
fp8: fnuz
features: [mfma, tf32, fp8]
matrix_cores:
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24, rounding: down}
  - {inputs: [tf32], products: 4, fraction_bits: 24, rounding: down}
  - {inputs: [fp8], products: 16, fraction_bits: 24, rounding: down}
