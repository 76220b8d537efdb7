arch: gfx90a
description: AMD CDNA 2 (MI210, MI250)
vendor: amd
warp: 64
shared_memory: 65536
fp8: fnuz
features: [mfma]
matrix_cores:
  - {inputs: [f16, bf16], products: 4, fraction_bits: 23, rounding: nearest, flushes: true}
