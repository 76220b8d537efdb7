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
