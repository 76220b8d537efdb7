description: What the stand-in library computes.
tests:
  - op: quantize
    shape: 37x150
    params:
      - {recipe: [delayed, current, block_1x128], direction: both}
      - {recipe: current, pow2: true, amax_epsilon: 10}
      - {recipe: mxfp8, direction: both, scale_layout: [logical, padded, any]}
    fill: positive
  - op: grouped_quantize
    shape: 41x35
    params: {groups: 33+1+7, direction: both, recipe: [delayed, block_1x128, mxfp8]}
    fill: negative
    mode: [eager, graph]
  - op: rmsnorm_fwd
    shape: 5x40
    params: {zero_centered_gamma: [false, true], eps: 0.5}
    mode: [eager, graph]
  - op: gemm
    shape: 5x7x3
    params: {trans_a: [false, true], trans_b: [false, true], epilogue: bias, accumulate: [false, true]}
  - op: grouped_gemm
    shape: 6x6x3
    params: {groups: 1+2+3, split: [m, k], trans_a: [false, true], trans_b: [false, true], epilogue: bias}
  - op: softmax_bwd
    shape: 2x1x4x24
    params: {scale: 0.5}
  - op: rope_bwd
    shape: 5x2x3x8
    params: {interleaved: true, rotary: 6, format: [sbhd, bshd]}
  - op: unpermute
    shape: 9x8
    params: {probs: [false, true], dropped: 3}
  - op: scale
    shape: 3
    params: {sizes: 5+1+70, scale: 0.25}
  - op: attention_fwd
    shape: 3x9x9x4x8
    params:
      - {format: [sbhd, bshd, thd], packing: [3hd, h3d], mask: causal, lengths: ragged}
      - {format: [sbhd, bshd, thd], packing: [2hd, h2d, separate], kv_heads: 2, scale: 0.2}
  - op: attention_fwd
    shape: 2x5x9x2x8
    params: {mask: [causal, causal_bottom_right], d_v: 16}
    mode: [eager, graph]
