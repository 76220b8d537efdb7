suite: apply_rotary
description: RoPE from tables of cosines and sines. No hosted kernel has it, so these tests are for adapters.
tests:
  - name: apply-rotary
    op: &both [apply_rotary_fwd, apply_rotary_bwd]
    backends: [adapter]
    level: 1
    dtype: [f32, bf16]
    shape: [37x64x64, 19x45x22]
    params: {interleaved: [false, true]}
  - name: apply-rotary-fills
    op: *both
    backends: [adapter]
    level: 2
    dtype: [f32, f16, bf16]
    shape: [1x2x2, 257x128x128, 33x96x32]
    fill: [normal, integers, outliers, wide]
    layout: [contiguous, padded]
  - name: apply-rotary-large
    op: *both
    backends: [adapter]
    level: 3
    shape: 32768x128x128
