suite: rope
description: Rotary position embedding, forward and backward.
tests:
  # Level 1
  - name: rope
    op: &both [rope_fwd, rope_bwd]
    level: 1
    dtype: [f32, bf16]
    shape: 19x2x3x64
    params:
      - {interleaved: [false, true]}
      - {interleaved: [false, true], rotary: 22, start_positions: true, angles: random}
  - name: rope-strides
    op: *both
    level: 1
    shape: 5x3x2x45
    params: {rotary: 34, format: [sbhd, bshd], angles: random}
    fill: equal
    layout: [padded, unaligned]
  - name: rope-packed
    op: *both
    level: 1
    shape: 20x4x3x64
    params: [{format: thd}, {format: [sbhd, thd], cp_ranks: 2, cp_rank: 1}]
  - name: rope-qkv
    op: &qkv [qkv_rope_fwd, qkv_rope_bwd]
    level: 1
    shape: 9x2x2x64
    params: {q_per_kv: 3}

  # Level 2
  - name: rope-variants
    op: *both
    level: 2
    dtype: &wide [f32, f16, bf16]
    shape: 7x3x5x128
    params: {interleaved: [false, true], rotary: [0, 64], start_positions: [false, true], angles: [standard, random]}
    fill: uniform
  - name: rope-fills
    op: *both
    level: 2
    dtype: *wide
    shape: 16x1x4x72
    params: {rotary: 48}
    fill: [equal, wide, special, tiny]
  - name: rope-widths
    op: *both
    level: 2
    shape: {seq: 3, batch: 2, heads: 3, dim: [2, 6, 18, 62, 66, 254, 256, 258, 1030]}
    params: {interleaved: [false, true], angles: random}
    layout: [contiguous, unaligned]
  - name: rope-edges
    op: *both
    level: 2
    shape: [0x2x2x16, 2x2x0x16, 1x1x1x16, 2x1x131x16, 2x1x2x1192]
    params: {rotary: 16, format: bshd, start_positions: true}
    layout: padded
  - name: rope-long-context
    op: *both
    level: 2
    dtype: [f32, bf16]
    shape: 16x2x2x16
    params: {start_positions: true, positions: 32768}
  - name: rope-modes
    op: *both
    level: 2
    shape: 8x2x4x320
    params: {start_positions: true}
    mode: [graph, repeat]
  - name: rope-large
    op: *both
    level: 2
    shape: 2048x2x16x128
    params: {interleaved: [false, true]}
  - name: rope-packed
    op: *both
    level: 2
    dtype: *wide
    shape: 36x5x3x128
    params: {format: thd, interleaved: [false, true], rotary: [0, 64], start_positions: [false, true]}
    fill: uniform
  - name: rope-context-parallel
    op: *both
    level: 2
    shape: 24x3x2x64
    params: {format: [sbhd, bshd, thd], cp_ranks: [2, 4], cp_rank: [0, 1], interleaved: [false, true]}
  - name: rope-packed
    op: *both
    level: 2
    shape: 10x3x2x45
    params: {format: thd, rotary: 34, cp_ranks: 3, cp_rank: 2, angles: random}
    layout: [padded, unaligned]
  - name: rope-qkv
    op: *qkv
    level: 2
    dtype: *wide
    shape: 18x3x2x128
    params: {q_per_kv: [1, 4], format: [sbhd, bshd], interleaved: [false, true], rotary: [0, 64]}
    fill: uniform
  - name: rope-qkv
    op: *qkv
    level: 2
    shape: 18x3x2x64
    params: [{q_per_kv: 2, start_positions: true}, {q_per_kv: 2, cp_ranks: 2, cp_rank: [0, 1]}]
    layout: [contiguous, unaligned]

  # Level 3
  - name: rope-variants
    op: *both
    level: 3
    dtype: *wide
    shape: [67x3x7x96, 33x2x8x192]
    params: {interleaved: [false, true], rotary: [0, 64], format: [sbhd, bshd], start_positions: true, angles: random}
    fill: [normal, special]
    layout: [contiguous, unaligned]
  - name: rope-large
    op: *both
    level: 3
    dtype: *wide
    shape: [4096x2x64x128, 131072x1x2x128]
    params: {rotary: [0, 64]}
  - name: rope-large
    op: *both
    level: 3
    shape: 4096x8x16x128
    params: {format: thd, cp_ranks: [1, 4]}
  - name: rope-large
    op: *qkv
    level: 3
    shape: 4096x2x8x128
    params: {q_per_kv: 4}
