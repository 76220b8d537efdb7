suite: arch-paths
description: One instance of each path through the kernels that depends on the arch, for `te-check build`.
tests:
  # Each matrix instruction. FP8 is decoded to bf16 where there is none for it.
  - op: gemm
    shape: 16x32x16
    dtype: [f32, f16, bf16, {a: [e4m3, e5m2], b: [e4m3, e5m2], d: bf16}]
  - {op: gemm, shape: 16x32x16, dtype: f32, params: {tf32: true}}
  # `wgmma` for FP8, and with wide tiles.
  - {op: gemm, shape: 16x32x512, dtype: [bf16, {a: e4m3, b: e5m2, d: bf16}], params: {trans_b: true}}
  # Block scales, which a lane holds for its own rows and columns.
  - {op: gemm, shape: 16x32x16, dtype: e4m3, params: {recipe: mxfp8}}
  # Each conversion that may be an instruction.
  - {op: quantize, shape: 16x32, dtype: {x: f16, y: [e4m3, e5m2]}}
  # `wgmma` with an operand in registers.
  - {op: [attention_fwd, attention_bwd], shape: 1x16x16x1x128, dtype: f16}
  # Fragments of 8 bits, and the widest tiles, which come nearest to the limit of shared memory.
  - {op: attention_fwd, shape: 1x16x16x1x64, dtype: {q: e4m3, o: e4m3}}
  - {op: [attention_fwd, attention_bwd], shape: 1x16x16x1x256}
