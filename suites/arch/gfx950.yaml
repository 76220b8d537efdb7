arch: gfx950
description: AMD CDNA 4 (MI350, MI355)
vendor: amd
warp: 64
shared_memory: 163840
fp8: ocp
features: [mfma, fp8, mxfp8, fp4]
matrix_cores:
  # No bit-accurate model covers this arch, so these are gfx942's figures.
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24, rounding: down, assumed: true}
  - {inputs: [fp8, mxfp8], products: 16, fraction_bits: 24, rounding: down, assumed: true}
