suite: norm
description: LayerNorm and RMSNorm, forward and backward.
tests:
  # Level 1
  - name: norm
    op: &all [layernorm_fwd, layernorm_bwd, rmsnorm_fwd, rmsnorm_bwd]
    level: 1
    dtype: [f32, bf16]
    shape: [71x229, 5x4104]
    params: {zero_centered_gamma: [false, true]}
    fill: [uniform, offset]
  - name: norm-strides
    op: *all
    level: 1
    shape: 300x40
    fill: integers
    layout: [padded, unaligned]
  - name: norm-fp8
    op: &forward [layernorm_fwd, rmsnorm_fwd]
    level: 1
    dtype: e4m3
    shape: 71x229
    params: {direction: both, scale: [0, 300]}
  - name: norm-residual
    op: *all
    level: 1
    shape: [33x229, 9x520]
    params: {residual: true}
  - name: norm-no-beta
    op: &layernorm [layernorm_fwd, layernorm_bwd]
    level: 1
    shape: 33x229
    params: {no_beta: true}
  - name: norm-l2
    op: &rmsnorm [rmsnorm_fwd, rmsnorm_bwd]
    level: 1
    shape: 33x229
    params: {l2: true}

  # Level 2
  - name: norm-fills
    op: *all
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: [29x541, 17x1031]
    fill: [normal, offset, outliers, wide, positive, integers, special]
  - name: norm-zero-centered
    op: *all
    level: 2
    dtype: *wide
    shape: [40x136, 6x2048]
    params: {zero_centered_gamma: true}
    fill: uniform
  - name: norm-widths
    op: *all
    level: 2
    shape: {rows: 9, cols: [3, 31, 33, 64, 65, 255, 257, 511, 513, 1024, 1025, 2049, 4096, 8191]}
    fill: uniform
  # A grid of a block for each row has more than 2^16 blocks here, and with 512 threads each more than 2^32 threads.
  - name: norm-many-rows
    op: *all
    level: 2
    shape: 65539x5
  - name: norm-many-rows
    op: *forward
    level: 2
    backends: [cuda, hip, te, torch, te-torch, jax, te-jax, adapter]
    shape: 8388609x3
  # Whole runs of 8: every count of threads for a row, and rows that are too wide for a block's registers.
  - name: norm-whole-runs
    op: *all
    level: 2
    dtype: [f32, bf16]
    shape: {rows: 5, cols: [8, 264, 520, 1032, 2056, 8192, 8200, 16384, 16392]}
    fill: uniform
  - name: norm-whole-runs
    op: *all
    level: 2
    shape: [33000x8, 150x72]
    fill: [uniform, special]
    layout: padded
  - name: norm-whole-runs
    op: *forward
    level: 2
    shape: 136x136
    params: {amax: true}
  - name: norm-whole-runs
    op: *forward
    level: 2
    dtype: e4m3
    shape: [136x136, 3x4104, 0x64]
    params: {direction: [rowwise, colwise, both], scale: [0, 300]}
    fill: [uniform, special]
  - name: norm-lanes
    op: *all
    level: 2
    dtype: f32
    shape: [72x512, 256x2048]
    fill: spike
  - name: norm-edges
    op: *all
    level: 2
    dtype: f32
    shape: [0x64, 1x541, 257x24, 2x1537]
    fill: uniform
    layout: [contiguous, padded, unaligned]
  - name: norm-one-column
    op: [layernorm_fwd, rmsnorm_fwd]
    level: 2
    dtype: f32
    shape: 5x1
  - name: norm-eps
    op: *forward
    level: 2
    dtype: [f32, bf16]
    shape: 12x200
    params: {eps: [1e-12, 1e-6, 0.5]}
    fill: [normal, zeros]
  - name: norm-equal-terms
    op: [layernorm_fwd, rmsnorm_fwd, rmsnorm_bwd]
    level: 2
    dtype: [f32, bf16]
    shape: [4x4096, 4096x8]
    fill: equal
  - name: norm-long-columns
    op: [layernorm_bwd, rmsnorm_bwd]
    level: 2
    dtype: *wide
    shape: 4099x24
    fill: [positive, integers]
  - name: norm-mixed-dtypes
    op: *forward
    level: 2
    dtype: [{x: f32, y: [f16, bf16]}, {x: bf16, gamma: f32}]
    shape: 71x229
    params: {amax: true}
    fill: [uniform, special]
  - name: norm-mixed-dtypes
    op: [layernorm_bwd, rmsnorm_bwd]
    level: 2
    dtype: [{x: f32, gamma: bf16, dy: bf16}, {x: bf16, gamma: f32}]
    shape: [71x229, 40x136]
  - name: norm-fp8
    op: *forward
    level: 2
    dtype: [{x: *wide, y: e4m3}, e5m2]
    shape: [71x229, 9x1031]
    params: [{direction: [rowwise, both], zero_centered_gamma: true}, {direction: both, recipe: current}, {scale: 30000}]
    fill: [uniform, special]
  - name: norm-large
    op: *all
    level: 2
    dtype: [f32, bf16]
    shape: &large [2048x12288, 256x65536, 29x17389, 768x6144]
    fill: [uniform, offset]
  - name: norm-fp8-large
    op: *forward
    level: 2
    dtype: e4m3
    shape: *large
    params: {direction: both, zero_centered_gamma: true}
  - name: norm-residual
    op: *all
    level: 2
    dtype: *wide
    shape: [29x541, 40x1024]
    params: {residual: true}
    fill: [uniform, offset, special]
  - name: norm-residual
    op: *all
    level: 2
    shape: [0x64, 300x40, 3x16392]
    params: {residual: true, zero_centered_gamma: true}
    layout: [contiguous, unaligned]
  - name: norm-residual
    op: *forward
    level: 2
    dtype: e4m3
    shape: 64x160
    params: {residual: true, direction: both, recipe: [delayed, mxfp8]}
  - name: norm-no-beta
    op: *layernorm
    level: 2
    dtype: *wide
    shape: [29x541, 40x1024]
    params: {no_beta: true}
    fill: [uniform, offset]
  - name: norm-l2
    op: *rmsnorm
    level: 2
    dtype: *wide
    shape: [29x541, 300x128]
    params: {l2: true}
    fill: [uniform, outliers, zeros]

  # Level 3
  - name: norm-fills
    op: *all
    level: 3
    dtype: *wide
    shape: [129x1023, 67x4099]
    params: {zero_centered_gamma: [false, true]}
    fill: [normal, offset, outliers, wide, negative, integers, spike, special]
    layout: [contiguous, unaligned]
  - name: norm-large
    op: *all
    level: 3
    dtype: *wide
    shape: [1024x32768, 65536x160, 16384x1616, 3x262147]
    params: {zero_centered_gamma: true}
    fill: [offset, outliers, integers]
  - name: norm-large
    op: *all
    level: 3
    shape: [4096x8192, 29x17389]
    params: {residual: true}
    fill: outliers
  - name: norm-large
    op: *layernorm
    level: 3
    shape: 4096x8192
    params: {no_beta: true}
  - name: norm-large
    op: *rmsnorm
    level: 3
    shape: 65536x128
    params: {l2: true}
