arch: gfx942
description: AMD CDNA 3 (MI300, MI325)
vendor: amd
warp: 64
shared_memory: 65536
fp8: fnuz
features: [fp8]
matrix_cores:
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24, rounding: down}
  - {inputs: [fp8], products: 16, fraction_bits: 24, rounding: down}
