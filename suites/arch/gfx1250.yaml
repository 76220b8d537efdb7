arch: gfx1250
description: AMD Instinct MI400 series
vendor: amd
warp: 32
shared_memory: 327680
fp8: ocp
# Its matrix instruction is WMMA, which the hosted kernels and `te-check probe` do not use.
features: [mxfp8, fp4]
matrix_cores:
  # Nothing public describes how its cores add, so these are gfx942's figures.
  - {inputs: [f16, bf16], products: 8, fraction_bits: 24, rounding: down, assumed: true}
  - {inputs: [fp8, mxfp8], products: 16, fraction_bits: 24, rounding: down, assumed: true}
