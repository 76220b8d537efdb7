suite: softmax
description: Scaled and masked softmax, forward and backward.
tests:
  # Level 1
  - name: softmax
    op: &both [softmax_fwd, softmax_bwd]
    level: 1
    dtype: [f32, bf16]
    # The second has more queries than keys, so that rows are hidden in whole.
    shape: [2x2x8x136, 1x2x24x19]
    params: {scale: 0.3, mask: &masks [none, causal, causal_bottom_right, arbitrary]}
  - name: softmax-fills
    op: *both
    level: 1
    shape: [1x1x6x256, 1x1x5x2056]
    fill: [uniform, outliers, minus_inf]
  - name: softmax-far-negative
    op: softmax_fwd
    level: 1
    shape: 1x2x8x136
    params: {mask: *masks}
    fill: far_negative
  - name: softmax-poisoned
    op: softmax_fwd
    level: 1
    shape: 2x2x16x136
    params: {mask: &hiding [causal, causal_bottom_right, arbitrary]}
    fill: poisoned
  - name: softmax-strides
    op: *both
    level: 1
    shape: 2x1x5x77
    params: {mask: [none, arbitrary]}
    fill: spike
    layout: [padded, unaligned]
  - name: softmax-modes
    op: *both
    level: 1
    shape: 1x1x4x2056
    mode: [graph, repeat]

  # Level 2
  - name: softmax-masks
    op: *both
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: [2x2x32x32, 1x2x8x520, 1x1x37x21]
    params: {scale: [0.125, 0.3], mask: *masks}
    fill: uniform
  - name: softmax-mask-shapes
    op: softmax_fwd
    level: 2
    shape: [3x2x8x48, 2x3x5x41]
    params: {mask: arbitrary, mask_shape: [b1ss, 11ss, bhss, 1hss, b11s, 111s]}
    layout: [contiguous, unaligned]
  - name: softmax-fills
    op: *both
    level: 2
    dtype: *wide
    shape: [1x1x16x264, 1x1x16x1031]
    fill: [offset, outliers, wide, negative, special, far_negative, minus_inf, rising, nan_rows]
  - name: softmax-equal-terms
    op: softmax_fwd
    level: 2
    dtype: *wide
    shape: [1x1x3x263, 1x1x3x12289]
    fill: equal
  - name: softmax-masked-fills
    op: softmax_fwd
    level: 2
    dtype: [f16, bf16]
    shape: [1x1x32x32, 1x1x16x200]
    params: {scale: 0.3, mask: [causal, causal_bottom_right, arbitrary]}
    fill: [negative, special, far_negative, minus_inf]
  - name: softmax-poisoned
    op: softmax_fwd
    level: 2
    dtype: *wide
    shape: [2x2x64x64, 1x2x37x21, 1x1x4x20016]
    params: {mask: *hiding}
    fill: poisoned
  - name: softmax-scales
    op: *both
    level: 2
    dtype: [f32, bf16]
    shape: 1x1x8x72
    params: {scale: [-0.7, 0, 11], mask: [none, causal_bottom_right]}
  - name: softmax-widths
    op: *both
    level: 2
    shape: {batch: 1, heads: 1, sq: 3, sk: [1, 3, 31, 33, 64, 65, 127, 257, 512, 513, 1025, 2048, 2049, 4104, 16384, 16392, 16393]}
    fill: uniform
    layout: [contiguous, unaligned]
  - name: softmax-row-counts
    op: *both
    level: 2
    shape: {batch: 1, heads: 1, sq: [0, 1, 6, 7, 9, 17], sk: [32, 256]}
  - name: softmax-lanes
    op: *both
    level: 2
    dtype: f32
    shape: [1x1x72x512, 1x1x64x2304]
    fill: spike
  - name: softmax-long-rows
    op: *both
    level: 2
    dtype: f32
    shape: 1x1x5x65537
    fill: [uniform, minus_inf, rising]
  - name: softmax-long-masks
    op: softmax_fwd
    level: 2
    shape: [1x1x4x20011, 1x1x4x20016]
    params: {mask: [causal, causal_bottom_right, arbitrary]}
  - name: softmax-mixed-dtypes
    op: softmax_fwd
    level: 2
    dtype: {x: f16, y: f32}
    shape: 1x2x9x77
  - name: softmax-large
    op: *both
    level: 2
    shape: [1x1x2048x12288, 1x4x2048x2048]
    params: {scale: 0.3, mask: [none, causal]}
    exclude: [{sk: 12288, mask: causal}]

  # Level 3
  - name: softmax-fills
    op: *both
    level: 3
    dtype: *wide
    shape: [2x2x64x64, 1x3x43x1023, 1x1x20x4099]
    params: {scale: 0.3, mask: *masks}
    fill: [normal, outliers, spike, special, far_negative, minus_inf, rising]
    layout: [contiguous, unaligned]
  - name: softmax-large
    op: *both
    level: 3
    dtype: [f16, bf16]
    shape: [2x8x2048x2048, 1x4x512x16384, 64x16x128x128]
    params: {scale: 0.3, mask: *masks}
    fill: outliers
  - name: softmax-repeat
    op: *both
    level: 3
    shape: [1x1x1024x1024, 1x1x1024x4096]
    mode: repeat
