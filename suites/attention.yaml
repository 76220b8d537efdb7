suite: attention
description: Fused attention, forward and backward. A shape is batch x sq x sk x heads x d.
tests:
  # Level 1
  - name: attention
    op: &both [attention_fwd, attention_bwd]
    level: 1
    shape: 2x71x133x2x64
    params: [{}, {mask: causal_bottom_right, window_left: 40, kv_heads: 1}]
    fill: [normal, uniform]
  - name: attention-varlen
    op: *both
    level: 1
    shape: 5x150x131x2x40
    params: {format: thd, lengths: with_empty, mask: causal}
    layout: padded
  # Every sequence has queries and keys, so that none can take another's place unnoticed.
  - name: attention-varlen
    op: *both
    level: 1
    shape: 4x150x150x2x64
    params: {format: thd, lengths: ragged, mask: causal}
  - name: attention-poisoned
    op: *both
    level: 1
    shape: 3x37x150x2x64
    params: [{lengths: ragged}, {mask: causal_bottom_right, window_left: 20}]
    fill: poisoned
  - name: attention-packed
    op: *both
    level: 1
    shape: 2x37x37x2x64
    params: {packing: [3hd, h2d], format: sbhd, bias_type: post_scale, dropout: 0.25}
  - name: attention-fp8
    op: attention_fwd
    level: 1
    dtype: {q: e4m3, o: e4m3}
    shape: 1x70x150x2x64
    params: {dropout: [0, 0.1], dropout_mask: returned}
    fill: rising
  - name: attention-sinks
    op: *both
    level: 1
    shape: 2x40x70x2x64
    params: [{sink: off_by_one}, {sink: learnable, mask: causal_bottom_right, window_left: 20}]
  - name: attention-softcap
    op: *both
    level: 1
    shape: 1x40x70x2x64
    params: {softcap: 2, scale: 0.5}
  - name: attention-gaps
    op: *both
    level: 1
    shape: 3x70x70x2x64
    params: {format: thd, lengths: ragged, gaps: true, mask: causal, sink: learnable}
  - name: attention-max-logit
    op: attention_fwd
    level: 1
    shape: 2x40x70x2x64
    params: {max_logit: [per_query, per_head], mask: causal}
  - name: attention-paged
    op: attention_fwd
    level: 1
    dtype: [bf16, {q: bf16, cache: e4m3}]
    shape: 3x5x100x2x64
    params: {page_size: 16, lengths: ragged, mask: causal_bottom_right, inference: true}
  - name: attention-fp8
    op: attention_bwd
    level: 1
    dtype: {q: e4m3}
    shape: 1x70x100x2x64
  - op: kv_cache_copy
    level: 1
    shape: 3x21x70x2x40
    params: {format: [bshd, thd]}

  # Level 2
  - name: attention-fills
    op: *both
    level: 2
    dtype: &narrow [f16, bf16]
    shape: 1x67x150x2x64
    params: {mask: [none, causal_bottom_right]}
    fill: [uniform, offset, outliers, positive, negative, equal, integers, spike, zeros, rising, far_negative]
  - name: attention-fills
    op: *both
    level: 2
    dtype: f16
    shape: 1x67x150x2x64
    params: {mask: [none, causal_bottom_right]}
    fill: tiny
  # An average of many tiny bf16 values may be flushed to zero, so here each query sees only a few keys.
  - name: attention-fills
    op: *both
    level: 2
    dtype: bf16
    shape: 1x67x150x2x64
    params: {scale: 1, mask: causal_bottom_right, window_left: 2}
    fill: tiny
  - name: attention-fills
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: 1x67x150x2x64
    params: {mask: [none, causal_bottom_right]}
    fill: nan_rows
  # One NaN query spoils `dk` and `dv` of its whole head. With three heads, only the second has NaNs. With two queries
  # in each of three batches, the first and the last batch have a NaN query beside an ordinary one.
  - name: attention-fills
    op: attention_bwd
    level: 2
    dtype: *narrow
    shape: [1x67x150x3x64, 3x2x150x1x64]
    params: {mask: [none, causal_bottom_right]}
    fill: nan_rows
  - name: attention-fills
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: 1x67x150x2x64
    params: [{scale: 1, mask: causal}, {scale: -0.3}]
    fill: [wide, special, far_negative]
  - name: attention-lengths
    op: *both
    level: 2
    dtype: *narrow
    shape:
      - {batch: 2, sq: [0, 1, 65], sk: [1, 2, 129], heads: 2, d: 64}
      - 2x0x0x2x64
      - 0x8x8x2x64
      - 1x128x128x1x64
      - 1x200x33x1x64
    params: {mask: [none, causal, causal_bottom_right]}
    fill: uniform
  # Where no query sees a key, `lse` is undefined throughout. Inference does not return it.
  - name: attention-lengths
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: &no-keys [2x1x0x2x64, 2x65x0x2x64]
    params: {mask: [none, causal, causal_bottom_right], inference: true}
    fill: uniform
  - name: attention-lengths
    op: attention_bwd
    level: 2
    dtype: *narrow
    shape: *no-keys
    params: {mask: [none, causal, causal_bottom_right]}
    fill: uniform
  - name: attention-one-key
    op: *both
    level: 2
    dtype: f16
    shape: 3x1x1x4x16
    params: {scale: [0, 2]}
    fill: [outliers, negative]
  - name: attention-long-rows
    op: *both
    level: 2
    dtype: *narrow
    shape: 1x16x3000x1x64
    fill: [normal, offset, equal, zeros]
  # With positive keys and nearly equal weights, `dq` cancels to less than its rounding noise. A larger scale spreads
  # the weights.
  - name: attention-long-rows
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: 1x16x3000x1x64
    fill: positive
  - name: attention-long-rows
    op: attention_bwd
    level: 2
    dtype: *narrow
    shape: 1x16x3000x1x64
    params: {scale: [0, 0.5]}
    fill: positive
    exclude: [{dtype: {q: bf16}, scale: 0}, {dtype: {q: f16}, scale: 0.5}]
  - name: attention-heads
    op: *both
    level: 2
    shape: [{batch: 1, sq: 72, sk: 72, heads: 6, d: [8, 32, 80, 128, 256]}]
    params: {kv_heads: [0, 2, 1], mask: causal}
  - name: attention-tiles
    op: attention_fwd
    level: 2
    shape: [{batch: 1, sq: 130, sk: 200, heads: 1, d: [32, 128, 256]}]
    params: [{}, {mask: causal_bottom_right, window_left: 150}]
  - name: attention-mla
    op: *both
    level: 2
    shape: 1x96x96x2x192
    params: {d_v: 128, mask: [none, causal]}
  # A kernel that takes its tiles of v from `d` goes wrong where the two differ.
  - name: attention-value-widths
    op: *both
    level: 2
    shape: [{batch: 1, sq: 40, sk: 40, heads: 2, d: [64, 128, 256]}]
    params: {d_v: [16, 40, 96, 128, 160]}
    exclude: [{d: 128, d_v: 128}]
  - name: attention-poisoned
    op: *both
    level: 2
    dtype: *narrow
    shape: [5x70x200x2x64, 4x1x300x4x128]
    params:
      - {lengths: [ragged, with_empty], format: [bshd, sbhd], mask: [none, causal_bottom_right]}
      - {lengths: ragged, format: thd, mask: causal_bottom_right, window_left: 3, kv_heads: 1}
      - {mask: causal}
      - {mask: causal_bottom_right, window_left: [0, 70]}
      - {mask: arbitrary, kv_heads: [0, 1]}
    fill: poisoned
  - name: attention-window
    op: *both
    level: 2
    shape: [1x150x150x1x64, 1x70x200x1x64, 1x200x70x1x64]
    params:
      - {mask: [causal, causal_bottom_right], window_left: [0, 17, 64]}
      - {window_left: [-1, 31], window_right: [0, 5], bottom_right: [false, true]}
    fill: uniform
  - name: attention-mask
    op: *both
    level: 2
    dtype: *narrow
    shape: 2x37x150x2x64
    params: {mask: arbitrary, mask_shape: [b1ss, 11ss, bhss]}
    fill: [normal, far_negative]
  - name: attention-bias
    op: *both
    level: 2
    dtype: *narrow
    shape: 2x40x72x3x64
    params: {bias_type: post_scale, bias_shape: [1hss, b1ss, 11ss, bhss], mask: [none, causal]}
  - name: attention-bias
    op: *both
    level: 2
    dtype: [bf16, {q: bf16, bias: f32}]
    shape: 2x40x150x2x64
    params: {bias_type: post_scale, kv_heads: 1}
    fill: minus_inf
  - name: attention-alibi
    op: *both
    level: 2
    shape: [1x80x80x4x64, 1x40x150x6x64]
    params: {bias_type: alibi, mask: [none, causal, causal_bottom_right]}
  - name: attention-formats
    op: *both
    level: 2
    shape: 3x70x70x2x64
    params:
      format: [bshd, sbhd, bhsd, thd]
      packing: [separate, 3hd, h3d, 2hd, h2d]
      mask: causal
  - name: attention-padding
    op: *both
    level: 2
    dtype: *narrow
    shape: [5x96x96x2x64, 5x80x150x2x64]
    params:
      format: [bshd, thd]
      lengths: [ragged, with_empty]
      mask: [none, causal, causal_bottom_right]
    fill: uniform
  - name: attention-padding
    op: *both
    level: 2
    shape: 6x200x170x2x64
    params:
      <<: &ragged-window {lengths: with_empty, mask: causal_bottom_right, window_left: 20, dropout: [0, 0.1]}
      format: thd
      bias_type: [none, alibi, post_scale]
  # Each of three sequences lacks either its queries or its keys, so `lse` would be undefined throughout.
  - name: attention-padding
    op: attention_fwd
    level: 2
    shape: 3x3x2x1x256
    params: {<<: *ragged-window, format: [sbhd, thd], inference: true}
  - name: attention-padding
    op: attention_bwd
    level: 2
    shape: 3x3x2x1x256
    params: {<<: *ragged-window, format: [sbhd, thd]}
  - name: attention-strides
    op: *both
    level: 2
    shape: [2x37x53x2x64, 2x37x53x2x37]
    params: [{mask: causal}, {packing: 2hd, bias_type: post_scale, mask: arbitrary, dropout: 0.5}]
    fill: offset
    layout: [padded, unaligned]
  - name: attention-dropout
    op: *both
    level: 2
    dtype: *narrow
    shape: 2x72x96x2x64
    params: {dropout: [0.1, 0.9], mask: [none, causal], kv_heads: 1}
  - name: attention-dropout
    op: attention_fwd
    level: 2
    shape: 2x128x128x2x64
    params: {dropout: [0.1, 0.5], dropout_mask: returned, mask: [none, causal]}
  - name: attention-inference
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: [3x1x700x4x64, 2x70x70x4x64]
    params: {inference: true, kv_heads: [0, 1], mask: causal_bottom_right}
  - name: attention-fp8
    op: attention_fwd
    level: 2
    dtype: {q: e4m3, o: [bf16, e4m3]}
    shape: [1x128x256x2x128, 2x67x150x2x64]
    params: {mask: [none, causal], kv_heads: 1}
    fill: [normal, positive, rising, equal]
  - name: attention-deterministic
    op: attention_bwd
    level: 2
    shape: 2x128x128x4x64
    params: {deterministic: true, kv_heads: [0, 1], mask: causal}
    mode: [eager, repeat]
  - name: attention-graph
    op: *both
    level: 2
    shape: 4x130x130x2x64
    params: [{mask: causal}, {format: thd, lengths: ragged}, {bias_type: post_scale}]
    mode: graph
  - name: attention-model
    op: *both
    level: 2
    dtype: *narrow
    shape: 2x512x512x8x128
    params: {mask: [none, causal], kv_heads: [0, 2]}
    fill: [normal, outliers]
  - name: attention-sinks
    op: *both
    level: 2
    dtype: *narrow
    shape: [2x67x150x4x64, 2x128x128x2x128]
    params:
      - {sink: &sinks [off_by_one, learnable], mask: [none, causal]}
      - {sink: learnable, mask: causal, window_left: 17, kv_heads: 1}
    fill: [normal, outliers]
  - name: attention-sinks
    op: *both
    level: 2
    shape: 5x96x96x2x64
    params: {sink: *sinks, format: [bshd, sbhd, thd], lengths: [ragged, with_empty], mask: causal}
  - name: attention-sinks
    op: *both
    level: 2
    shape: 2x40x72x2x64
    params: [{sink: learnable, bias_type: post_scale}, {sink: learnable, dropout: 0.25}, {sink: learnable, softcap: 3}]
    layout: [contiguous, unaligned]
  - name: attention-softcap
    op: *both
    level: 2
    dtype: *narrow
    shape: 1x67x150x2x64
    params: {softcap: [1.5, 30], scale: [0, 1], mask: [none, causal_bottom_right]}
    fill: [normal, outliers]
  - name: attention-softcap
    op: *both
    level: 2
    shape: [3x128x128x2x128, 3x40x40x2x256]
    params: [{softcap: 5, format: thd, lengths: ragged, mask: causal, kv_heads: 1}, {softcap: 5, bias_type: [post_scale, alibi]}]
  - name: attention-max-logit
    op: attention_fwd
    level: 2
    dtype: *narrow
    shape: 3x67x150x2x64
    params:
      - {max_logit: &logits [per_query, per_head], mask: [none, causal], kv_heads: 1}
      - {max_logit: *logits, format: [bshd, thd], lengths: ragged}
    fill: [normal, far_negative]
  - name: attention-gaps
    op: *both
    level: 2
    dtype: *narrow
    shape: 5x96x96x2x64
    params: {format: thd, gaps: true, lengths: [ragged, with_empty], mask: [none, causal], packing: [separate, 2hd]}
    fill: [normal, poisoned]
  - name: attention-paged
    op: attention_fwd
    level: 2
    dtype: [f16, bf16, {q: bf16, cache: [e4m3, e5m2]}]
    shape: [4x1x300x4x128, 3x37x150x2x64]
    params: {page_size: [1, 16, 64], format: [bshd, thd], lengths: ragged, mask: causal_bottom_right, kv_heads: 2, inference: true}
  - name: attention-paged
    op: attention_fwd
    level: 2
    shape: 4x5x200x2x64
    params:
      - {page_size: 32, format: [bshd, sbhd], lengths: ragged, inference: true}
      - {page_size: 32, lengths: ragged, mask: causal_bottom_right, window_left: 40, sink: learnable}
    fill: [normal, poisoned]
  - name: attention-fp8
    op: attention_bwd
    level: 2
    dtype: {q: e4m3, upstream: [e5m2, e4m3], gradients: [bf16, e5m2]}
    shape: [1x128x256x2x128, 2x67x150x2x64]
    params: {mask: [none, causal], kv_heads: [0, 1]}
  - op: kv_cache_copy
    level: 2
    dtype: [f32, f16, bf16]
    shape: [4x1x100x2x64, 3x37x150x3x40]
    params: {page_size: [1, 16], format: [bshd, sbhd, thd]}
    fill: special
  - op: kv_cache_copy
    level: 2
    dtype: [bf16, {k: bf16, k_cache: e4m3}]
    shape: 3x9x70x2x37
    params: {d_v: [0, 24], page_size: [7, 128]}
    layout: [contiguous, unaligned]

  # Level 3
  - name: attention-model
    op: *both
    level: 3
    dtype: *narrow
    shape: 2x2048x2048x16x128
    params: {mask: causal}
  - name: attention-model
    op: *both
    level: 3
    shape: 2x8192x8192x32x128
    params: {mask: causal, kv_heads: 4}
  - name: attention-model
    op: *both
    level: 3
    shape: 1x2048x2048x4x192
    params: {d_v: 128, mask: causal}
  - name: attention-varlen
    op: *both
    level: 3
    shape: 17x8192x8192x4x128
    params: {format: thd, lengths: with_empty, mask: causal, window_left: [-1, 511]}
  - name: attention-long-rows
    op: *both
    level: 3
    dtype: *narrow
    shape: [1x128x32768x1x128, 1x16384x128x1x128]
    fill: [normal, uniform, offset, outliers, positive, equal]
    exclude: [{dtype: {q: bf16}, sk: 32768, fill: positive}]
  - name: attention-long-rows
    op: *both
    level: 3
    dtype: bf16
    shape: 1x128x32768x1x128
    params: {scale: 0.5}
    fill: positive
  - name: attention-fp8
    op: attention_fwd
    level: 3
    dtype: {q: e4m3, o: [bf16, e4m3]}
    shape: 2x2048x2048x4x128
    params: {mask: [none, causal], kv_heads: 2}
    fill: [normal, rising]
  - name: attention-repeat
    op: attention_fwd
    level: 3
    dtype: f16
    shape: &crowd [{batch: 60, sq: 128, sk: 128, heads: 4, d: [64, 128]}]
    mode: repeat
  - name: attention-repeat
    op: attention_bwd
    level: 3
    dtype: f16
    shape: *crowd
    params: {deterministic: true}
    mode: repeat
  - name: attention-model
    op: *both
    level: 3
    shape: 1x2048x2048x16x64
    params: [{sink: learnable, mask: causal, window_left: [-1, 127], kv_heads: 2}, {softcap: 50, mask: causal}]
  - name: attention-varlen
    op: *both
    level: 3
    shape: 9x2048x2048x4x128
    params: {format: thd, lengths: with_empty, gaps: true, mask: causal, sink: [none, learnable]}
  - name: attention-max-logit
    op: attention_fwd
    level: 3
    shape: 2x2048x2048x8x128
    params: {max_logit: *logits, mask: causal}
  - name: attention-paged
    op: attention_fwd
    level: 3
    dtype: [bf16, {q: bf16, cache: e4m3}]
    shape: 16x1x8192x32x128
    params: {page_size: [16, 256], lengths: ragged, kv_heads: 8, inference: true}
  - name: attention-fp8
    op: attention_bwd
    level: 3
    dtype: {q: e4m3, gradients: [bf16, e5m2]}
    shape: 2x2048x2048x4x128
    params: {mask: [none, causal], kv_heads: 2}
  - op: kv_cache_copy
    level: 3
    shape: 16x512x4096x8x128
    params: {page_size: [16, 256], format: [bshd, thd]}
