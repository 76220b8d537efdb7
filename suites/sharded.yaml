suite: sharded
description: Ops whose work is spread over ranks, judged against the unsharded reference.
tests:
  # Level 1
  - {name: vocabulary-parallel, op: cross_entropy, level: 1, scope: mgpu, shape: 9x1003, params: {ranks: 4, label_smoothing: 0.1}}
  - name: context-parallel
    op: &attention [attention_fwd, attention_bwd]
    level: 1
    scope: mgpu
    shape: 1x80x80x2x64
    params: {ranks: 2, mask: causal}
  - {name: sequence-parallel, op: &norms [layernorm_bwd, rmsnorm_bwd], level: 1, scope: mgpu, shape: 71x229, params: {ranks: 2}}
  - {name: tensor-parallel, op: &mlp [layernorm_mlp_fwd, layernorm_mlp_bwd], level: 1, scope: mgpu, shape: 40x72x56, params: {ranks: 2}}
  - name: context-parallel
    op: *attention
    level: 1
    scope: mgpu
    shape: 3x48x48x2x64
    params: {ranks: 2, mask: causal, format: thd, lengths: ragged, gaps: true}

  # Level 2
  - name: vocabulary-parallel
    op: cross_entropy
    level: 2
    scope: mgpu
    dtype: [f32, bf16]
    shape: 17x4099
    params:
      - {ranks: 2, reduction: mean, ignored: [some, all], label_smoothing: 0.1}
      - {ranks: 8}
    fill: uniform
  - name: vocabulary-parallel
    op: cross_entropy
    level: 2
    scope: mgpu
    shape: [10x4099, 10x4]
    params: {ranks: 4}
    fill: [minus_inf, far_negative, rising]
  - name: context-parallel
    op: *attention
    level: 2
    scope: mgpu
    shape: 2x144x144x2x64
    params: [{ranks: 2, format: sbhd}, {ranks: 4, mask: causal, kv_heads: 1}]
    fill: [normal, offset, rising]
  - name: sequence-parallel
    op: *norms
    level: 2
    scope: mgpu
    dtype: [f32, bf16]
    shape: 301x264
    params: {ranks: 8}
    fill: [uniform, integers]
  - name: tensor-parallel
    op: *mlp
    level: 2
    scope: mgpu
    shape: 48x128x256
    params: {ranks: 4, act: swiglu}
  - name: tensor-parallel
    op: *mlp
    level: 2
    scope: mgpu
    dtype: e4m3
    shape: 128x128x256
    params: {ranks: 2, recipe: [delayed, current, block, mxfp8]}
  - name: context-parallel
    op: *attention
    level: 2
    scope: mgpu
    shape: 4x96x96x2x64
    params: {ranks: [2, 4], mask: [none, causal], format: thd, lengths: ragged, gaps: [false, true], kv_heads: 1}

  # Level 3
  - {name: vocabulary-parallel, op: cross_entropy, level: 3, scope: mgpu, shape: 128x256000, params: {ranks: 8, label_smoothing: 0.1}}
  - {name: context-parallel, op: *attention, level: 3, scope: mgpu, shape: 1x4096x4096x8x128, params: {ranks: 4, mask: causal, kv_heads: 2}}
  - {name: sequence-parallel, op: *norms, level: 3, scope: mgpu, shape: 4096x4096, params: {ranks: 8}}
  - {name: tensor-parallel, op: *mlp, level: 3, scope: mgpu, dtype: [bf16, e4m3], shape: 512x1024x4096, params: {ranks: 8}}
  - {name: context-parallel, op: *attention, level: 3, scope: mgpu, shape: 4x2048x2048x4x128, params: {ranks: 4, mask: causal, format: thd, lengths: ragged, gaps: true}}
