suite: norms
tests:
  - op: rmsnorm_fwd
    dtype: [f32, bf16]
    shape: [64x4096, 48x12289]
