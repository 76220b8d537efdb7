suite: activation
description: Activations and their gated forms, forward and backward, with plain and FP8 outputs.
tests:
  # Level 1
  - name: activation
    op: &both [activation_fwd, activation_bwd]
    level: 1
    dtype: [f32, bf16]
    shape: 71x229
    params: {act: &all [gelu, qgelu, silu, relu, srelu, geglu, qgeglu, swiglu, reglu, sreglu]}
    fill: outliers
  - name: activation-every-code
    op: *both
    level: 1
    shape: 256x256
    params: {act: &plain [gelu, qgelu, silu, relu, srelu]}
    fill: bits
  - name: activation-fp8
    op: *both
    level: 1
    dtype: e4m3
    shape: 71x229
    params: {act: [gelu, swiglu], direction: both}
    layout: [contiguous, unaligned]
  - name: activation
    op: *both
    level: 1
    shape: 33x136
    params: {act: &more [gelu_erf, geglu_erf, glu, clamped_swiglu]}
    fill: outliers
  - name: activation-row-scales
    op: *both
    level: 1
    shape: 33x229
    params: {act: &scaled [swiglu, clamped_swiglu, srelu], row_scales: true}
  - name: dropout
    op: &dropout [dropout_fwd, dropout_bwd]
    level: 1
    shape: [64x128, 33x229]

  # Level 2
  - name: activation
    op: *both
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: 33x136
    params: {act: *all}
    fill: [uniform, wide, special]
  - name: activation-every-code
    op: *both
    level: 2
    dtype: *wide
    shape: 256x256
    params: {act: *all}
    fill: bits
  - name: activation-edges
    op: *both
    level: 2
    shape: [0x128, 1x1, 2x7, 63x127, 128x129, 1x3221, 2333x1]
    params: {act: [gelu, swiglu]}
    fill: uniform
    layout: [contiguous, padded, unaligned]
  - name: activation-fp8
    op: *both
    level: 2
    dtype: [e4m3, e5m2]
    shape: 65x136
    params: {act: *all, recipe: [delayed, current], direction: both}
    fill: uniform
  - name: activation-fp8-saturates
    op: activation_fwd
    level: 2
    dtype: {x: *wide, y: e4m3}
    shape: 33x136
    params: {act: [silu, geglu], scale: [1, 500]}
    fill: [outliers, special]
  - name: activation-large
    op: *both
    level: 2
    dtype: [bf16, e4m3]
    shape: [2048x12288, 256x65536, 29x17389]
    params: {act: [gelu, swiglu]}
    fill: uniform
  - name: activation
    op: *both
    level: 2
    dtype: *wide
    shape: 33x136
    params: {act: *more}
    fill: [uniform, wide, special]
  - name: activation-every-code
    op: *both
    level: 2
    dtype: *wide
    shape: 256x256
    params: {act: *more}
    fill: bits
  # Integers lie exactly on the limit, where the gradient is still passed on.
  - name: activation-clamped
    op: *both
    level: 2
    dtype: [f32, bf16]
    shape: 33x136
    params: {act: clamped_swiglu, limit: [1, 2.5], alpha: 1.25, linear_offset: [0, 1]}
    fill: [normal, integers]
  - name: activation-fp8
    op: *both
    level: 2
    dtype: e4m3
    shape: 64x160
    params: {act: *more, recipe: [delayed, mxfp8]}
    fill: uniform
  - name: activation-row-scales
    op: *both
    level: 2
    dtype: *wide
    shape: [33x136, 5x4104]
    params: {act: *scaled, row_scales: true}
    fill: [uniform, outliers]
  - name: activation-row-scales
    op: *both
    level: 2
    shape: [0x128, 1x1, 63x127]
    params: {act: [swiglu, gelu], row_scales: true}
    layout: [padded, unaligned]
  - name: dropout
    op: *dropout
    level: 2
    dtype: *wide
    shape: 65x272
    params: {dropout: [0.1, 0.5, 0.9]}
    fill: [uniform, special]
  - name: dropout-edges
    op: *dropout
    level: 2
    shape: [0x128, 1x1, 63x127]
    layout: [contiguous, padded, unaligned]
  - name: dropout-large
    op: *dropout
    level: 2
    shape: 2048x4096

  # Level 3
  - name: activation-fills
    op: *both
    level: 3
    dtype: *wide
    shape: 257x259
    params: {act: *all}
    fill: [normal, offset, positive, negative, integers, spike]
  - name: activation-every-f32-neighbour
    op: *both
    level: 3
    dtype: f32
    shape: 768x256
    params: {act: *plain}
    fill: bits
  - name: activation-large
    op: *both
    level: 3
    dtype: [f32, f16, e5m2]
    shape: [768x2816, 65536x160, 2048x12288]
    params: {act: [qgelu, silu, srelu, geglu, reglu]}
    fill: outliers
  - name: activation-large
    op: *both
    level: 3
    shape: 2048x12288
    params: [{act: *more}, {act: *scaled, row_scales: true}]
    fill: outliers
  - name: dropout-large
    op: *dropout
    level: 3
    dtype: *wide
    shape: [8192x4096, 29x17389]
    params: {dropout: [0.01, 0.3]}
