suite: multi_tensor
description: Scaling, norms and optimizer steps on lists of tensors.
tests:
  # Level 1. The list has empty tensors first, in the middle and last, and one of more than a chunk.
  - name: scale
    op: scale
    level: 1
    dtype: [f32, {x: f16, y: f32}]
    shape: 7
    params: {sizes: &ragged 0+777+1+0+8200+61+0, scale: 0.3}
    fill: [normal, special]
  - name: l2norm
    op: l2norm
    level: 1
    dtype: [f32, bf16]
    shape: 7
    params: {sizes: *ragged, per_tensor: [false, true]}
    fill: [uniform, integers, special]
  - name: adam
    op: adam
    level: 1
    dtype: [f32, bf16]
    shape: 7
    params: {sizes: *ragged, lr: 0.1, step: [1, 20], weight_decay: 0.1, decoupled: [false, true]}
    fill: wide
  - name: sgd
    op: sgd
    level: 1
    shape: 7
    params:
      - {sizes: *ragged, lr: 0.1, weight_decay: 0.1}
      - {sizes: *ragged, lr: 0.1, weight_decay: 0.1, momentum: 0.9, dampening: 0.2, first_step: [false, true]}
      - {sizes: *ragged, lr: 0.1, momentum: 0.9, nesterov: true}
  - name: adam-variants
    op: adam
    level: 1
    dtype: bf16
    shape: 3
    params: [{sizes: &small 777+0+1300, remainder: true}, {sizes: *small, capturable: true, master: true, inv_scale: 0.25}]
  - name: adam-fp8
    op: adam
    level: 1
    dtype: {p: e4m3}
    shape: 3
    params: {sizes: *small, master: true}
  - name: l2norm-unscaled
    op: l2norm
    level: 1
    shape: 7
    params: {sizes: *ragged, inv_scale: 0.3}
  - op: scales_from_amax
    level: 1
    shape: 7
    params: {sizes: *ragged, recipe: [current, mxfp8]}
    fill: wide

  # Level 2
  - name: lists
    op: [scale, adam, sgd]
    level: 2
    shape: 1
    params: {sizes: [0, 1, 7, 9, 2047, 8192, 8193, 65537]}
    layout: [contiguous, unaligned]
  - name: lists
    op: l2norm
    level: 2
    shape: 1
    params: {sizes: [0, 1, 7, 9, 2047, 8192, 8193, 65537, 1000003]}
    fill: integers
    layout: [contiguous, unaligned]
  # More tensors than one launch takes.
  - name: many-tensors
    op: [scale, adam, sgd]
    level: 2
    shape: [0, 33, 333]
    params: {sizes: 5+0+64+131}
  - name: many-tensors
    op: l2norm
    level: 2
    shape: [0, 33, 333]
    params: {sizes: 5+0+64+131, per_tensor: true}
    fill: integers
  - name: scale
    op: scale
    level: 2
    dtype: [f32, f16, bf16, {x: f32, y: [f16, bf16]}]
    shape: 7
    params: {sizes: *ragged, scale: [0.3, 1.52587890625e-5, 65536]}
    fill: [wide, special]
  - name: scale-rounding
    op: scale
    level: 2
    dtype: {x: f32, y: [f16, bf16]}
    shape: 1
    params: {sizes: 196608}
    fill: bits
  - name: l2norm
    op: l2norm
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: 7
    params: {sizes: [*ragged, 61+122+183], per_tensor: true}
    fill: [offset, wide, equal, spike, nan_rows, minus_inf, zeros]
  - name: adam-fills
    op: adam
    level: 2
    dtype: [f32, f16, bf16, {p: bf16, m: bf16}]
    shape: 3
    params: {sizes: *small, lr: 0.1, step: 3, weight_decay: 0.01, decoupled: [false, true]}
    fill: [normal, wide, special, zeros]
  - name: adam-settings
    op: adam
    level: 2
    shape: 3
    params:
      - {sizes: *small, step: [1, 2, 1000, 1000000], beta2: [0.95, 0.999], eps: [1e-8, 1e-3]}
      - {sizes: *small, bias_correction: false}
      - {sizes: *small, beta1: 0, beta2: 0}
    fill: [normal, wide]
  - name: master-weights
    op: [adam, sgd]
    level: 2
    dtype: [f16, bf16]
    shape: 3
    params: {sizes: *small, master: true, weight_decay: 0.1}
  - name: sgd-settings
    op: sgd
    level: 2
    dtype: [f32, {p: f16, m: f16}]
    shape: 3
    params:
      - {sizes: *small, lr: 0.1, momentum: 0.9, nesterov: [false, true], first_step: [false, true], weight_decay: 0.1, decoupled: [false, true]}
      - {sizes: *small, lr: 0.1, momentum: [0, 0.5], dampening: 0.3, grad_scale: 0.3, weight_decay: 0.1}
    fill: [normal, special]
  - name: list-modes
    op: &all [scale, l2norm, adam, sgd]
    level: 2
    shape: 7
    params: {sizes: *ragged}
    mode: [graph, repeat]
  - name: lists-large
    op: *all
    level: 2
    shape: 12
    params: {sizes: 4194304+1024+65537}
  - name: adam-remainder
    op: adam
    level: 2
    dtype: bf16
    shape: 3
    params: {sizes: *small, remainder: true, lr: [0.001, 0.1], step: 3, weight_decay: 0.01, decoupled: [false, true]}
    fill: [normal, wide, zeros]
  - name: adam-capturable
    op: adam
    level: 2
    dtype: *wide
    shape: 3
    params: {sizes: *small, capturable: true, lr: 0.1, step: [1, 20], weight_decay: 0.01, inv_scale: [1, 0.3], decoupled: [false, true]}
  - name: adam-capturable
    op: adam
    level: 2
    dtype: bf16
    shape: 3
    params: {sizes: *small, capturable: true, master: [false, true], inv_scale: 0.25, skip: [false, true]}
    mode: [eager, graph]
  - name: adam-fp8
    op: adam
    level: 2
    dtype: {p: [e4m3, e5m2], g: [f32, bf16]}
    shape: [3, 40]
    params: {sizes: *small, master: true, lr: 0.1, weight_decay: 0.01}
    fill: [normal, outliers]
  - name: l2norm-unscaled
    op: l2norm
    level: 2
    dtype: *wide
    shape: 7
    params: {sizes: *ragged, inv_scale: [0.3, 1.52587890625e-5], per_tensor: [false, true]}
    fill: [uniform, special]
  - op: scales_from_amax
    level: 2
    dtype: {fp8: [e4m3, e5m2]}
    shape: [7, 70]
    params: [{sizes: *ragged, pow2: [false, true], amax_epsilon: [0, 0.5]}, {sizes: *ragged, recipe: mxfp8}]
    fill: [wide, special, tiny, zeros]

  # Level 3
  - name: lists-large
    op: *all
    level: 3
    dtype: *wide
    shape: 400
    params: {sizes: 589824+768+0+2049+768}
    fill: [normal, outliers]
  - name: past-2g-elements
    op: [scale, l2norm]
    level: 3
    dtype: bf16
    shape: 2
    params: {sizes: 2147483659+77}
  - name: adam-variants
    op: adam
    level: 3
    dtype: bf16
    shape: 100
    params: [{sizes: &model 589824+768+0+2049, remainder: true}, {sizes: *model, capturable: true, master: true, inv_scale: 0.25}]
  - name: adam-fp8
    op: adam
    level: 3
    dtype: {p: e4m3}
    shape: 100
    params: {sizes: *model, master: true}
  - name: l2norm-unscaled
    op: l2norm
    level: 3
    shape: 100
    params: {sizes: *model, inv_scale: 0.3, per_tensor: true}
  - op: scales_from_amax
    level: 3
    shape: 400
    params: {sizes: 1+1792+0+65537, recipe: [current, mxfp8]}
    fill: wide
