suite: cross_entropy
description: Cross entropy with its gradient.
tests:
  # Level 1
  - name: cross-entropy
    op: cross_entropy
    level: 1
    dtype: [f32, bf16]
    shape: [7x5, 6x503]
    params: {reduction: [none, mean], label_smoothing: [0, 0.1], ignored: [none, some]}
  - name: cross-entropy-all-ignored
    op: cross_entropy
    level: 1
    shape: 3x100
    params: {reduction: [none, mean], ignored: all}
  - name: cross-entropy-fills
    op: cross_entropy
    level: 1
    dtype: f32
    shape: 6x4099
    fill: [spike, far_negative, minus_inf]
    layout: [contiguous, unaligned]
  - name: cross-entropy-leading-infinities
    op: cross_entropy
    level: 1
    dtype: f32
    shape: 2x100000
    fill: minus_inf
  - name: cross-entropy-poisoned
    op: cross_entropy
    level: 1
    shape: 9x200
    params: {reduction: mean, ignored: some}
    fill: poisoned
  # The count of rows that are not ignored must stay on the device.
  # The hosted kernel keeps the start of such a row in shared memory.
  - name: cross-entropy-vocabularies
    op: cross_entropy
    level: 2
    dtype: [f32, bf16, {logits: bf16, dlogits: f32}]
    shape: 7x49160
    params: {reduction: mean, ignored: some, label_smoothing: 0.1}
    layout: [contiguous, padded]
  - name: cross-entropy-modes
    op: cross_entropy
    level: 1
    shape: 6x503
    params: {reduction: mean, ignored: some}
    mode: graph

  # Level 2
  - name: cross-entropy-reductions
    op: cross_entropy
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: [2x4, 11x1031]
    params:
      - {reduction: [none, mean, sum], label_smoothing: [0, 0.1], ignored: [none, some, all]}
      - {scalar_dloss: true, ignored: some}
    fill: uniform
  - name: cross-entropy-ignore-index
    op: cross_entropy
    level: 2
    shape: 12x7
    params: {ignore_index: [0, 6, -1], ignored: some, reduction: [none, mean], label_smoothing: [0.3, 1]}
  - name: cross-entropy-fills
    op: cross_entropy
    level: 2
    dtype: *wide
    shape: [16x541, 16x4104]
    params: {label_smoothing: [0, 0.1]}
    fill: [offset, outliers, negative, equal, special, far_negative, minus_inf, rising]
  - name: cross-entropy-ignored-nan
    op: cross_entropy
    level: 2
    shape: 9x200
    params: {reduction: [none, mean], ignored: some}
    fill: nan_rows
  - name: cross-entropy-poisoned
    op: cross_entropy
    level: 2
    dtype: *wide
    shape: [11x1031, 6x40000]
    params: {reduction: [none, sum], label_smoothing: [0, 0.1], ignored: some}
    fill: poisoned
  - name: cross-entropy-widths
    op: cross_entropy
    level: 2
    shape: {rows: 3, vocab: [2, 17, 31, 33, 65, 511, 513, 1024, 1025, 4096, 4097, 32769]}
    params: {label_smoothing: 0.1}
    fill: uniform
    layout: [contiguous, padded, unaligned]
  - name: cross-entropy-row-counts
    op: cross_entropy
    level: 2
    dtype: f32
    shape: {rows: [0, 1, 257, 1031], vocab: 24}
    params: {reduction: [none, mean], ignored: some}
  - name: cross-entropy-lanes
    op: cross_entropy
    level: 2
    dtype: f32
    shape: [72x512, 64x4608]
    fill: spike
  - name: cross-entropy-mixed-dtypes
    op: cross_entropy
    level: 2
    dtype: {logits: bf16, dlogits: f32}
    shape: 9x503
  - name: cross-entropy-vocabularies
    op: cross_entropy
    level: 2
    shape: [3x50257, 3x262144]
    params: {label_smoothing: [0, 0.1]}
    fill: [outliers, minus_inf]
  - name: cross-entropy-modes
    op: cross_entropy
    level: 2
    shape: 4x4104
    params: {reduction: mean}
    mode: repeat
  - name: cross-entropy-large
    op: cross_entropy
    level: 2
    shape: [512x50257, 64x262144]
    params: {reduction: mean, label_smoothing: 0.1, ignored: some}

  # Level 3
  - name: cross-entropy-fills
    op: cross_entropy
    level: 3
    dtype: *wide
    shape: [67x1023, 16x32003]
    params: {reduction: [none, mean], label_smoothing: [0, 0.1], ignored: some}
    fill: [normal, offset, outliers, spike, far_negative, minus_inf, rising]
    layout: [contiguous, unaligned]
  - name: cross-entropy-large
    op: cross_entropy
    level: 3
    dtype: *wide
    shape: [2048x32000, 512x128256, 256x262144, 65536x160]
    params: {reduction: [none, mean], label_smoothing: 0.1, ignored: some}
    fill: outliers
