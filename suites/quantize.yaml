suite: quantize
description: Per-tensor FP8 casts, their fusions, and the steps around them.
tests:
  # Level 1
  - name: cast
    op: quantize
    level: 1
    dtype: [bf16, {x: f32, y: e5m2}]
    shape: [71x229, 128x256]
    params: {recipe: [delayed, current], direction: [rowwise, both]}
    fill: [uniform, special]
  - name: cast-every-code
    op: quantize
    level: 1
    dtype: [bf16, {x: f32, y: e5m2}]
    shape: 768x256
    params: {scale: 1}
    fill: bits
  - name: cast-dbias
    op: quantize
    level: 1
    shape: [8x8, 131x229]
    params: {dbias: true, direction: both, dact: [none, gelu]}
    fill: [normal, integers]
    layout: [contiguous, unaligned]
  - op: dequantize
    level: 1
    dtype: [e4m3, {x: e5m2, y: f32}]
    shape: [17x256, 71x229]
    fill: bits
  - op: transpose
    level: 1
    dtype: [bf16, e4m3]
    shape: [71x229, 128x256]
    layout: [contiguous, unaligned]
  - op: amax_update
    level: 1
    shape: [1x16, 300x17]
    params: {algorithm: [max, most_recent]}
    fill: [special, tiny]
  - name: cast-noop
    op: quantize
    level: 1
    shape: 71x229
    params: {noop: ["off", "on"], direction: both}

  # Level 2
  - name: cast-dtypes
    op: quantize
    level: 2
    dtype: &casts {x: [f32, f16, bf16], y: [e4m3, e5m2]}
    shape: [65x129, 217x256]
    params: {recipe: [delayed, current], direction: both}
    fill: [uniform, negative, wide, special]
  - name: cast-every-code
    op: quantize
    level: 2
    dtype: [*casts, {x: [f32, f16], y: [e4m3fn, e4m3fnuz, e5m2ocp, e5m2fnuz]}]
    shape: 768x256
    params: {scale: [1, -0.75]}
    fill: bits
  - name: cast-edges
    op: quantize
    level: 2
    shape: &edges [0x128, 16x0, 1x1, 1x16, 5x160, 63x127, 64x128, 1x3221, 2333x1]
    params: [{direction: [rowwise, colwise]}, {direction: both, recipe: current, dbias: true}]
    fill: uniform
    layout: [contiguous, padded, unaligned]
  - name: cast-scale-rules
    op: quantize
    level: 2
    dtype: {x: [f32, bf16]}
    shape: 33x48
    params: {recipe: current, pow2: [false, true]}
    fill: [zeros, tiny, spike, offset]
  - name: cast-amax-floor
    op: quantize
    level: 2
    shape: 33x48
    params: {recipe: current, pow2: [false, true], amax_epsilon: [0.001, 10]}
    fill: [zeros, normal]
  - name: cast-saturates
    op: quantize
    level: 2
    dtype: *casts
    shape: 71x229
    params: {scale: [300, 40000]}
    fill: outliers
  - name: cast-dbias
    op: quantize
    level: 2
    dtype: [f32, f16, bf16]
    shape: [64x400, 2049x24]
    params: {dbias: true, direction: both}
    fill: [uniform, positive, equal, integers, special]
  - name: cast-dbias-dact
    op: quantize
    level: 2
    dtype: [f32, f16, bf16]
    shape: 131x229
    params: {dbias: true, direction: both, recipe: [delayed, current], dact: [gelu, qgelu, silu, relu, srelu]}
    fill: [uniform, integers]
  - name: cast-large
    op: quantize
    level: 2
    shape: &large [2048x12288, 256x65536, 65536x160, 29x17389, 1481x677]
    params: [{recipe: [delayed, current], direction: both}, {dbias: true, direction: both, dact: [none, gelu]}]
    fill: uniform
  - op: dequantize
    level: 2
    dtype: {x: [e4m3, e5m2, e4m3fnuz, e5m2ocp], y: [f32, f16, bf16]}
    shape: 17x272
    params: {scale_inv: [0, 1e-6, 300]}
    fill: bits
  - op: [dequantize, transpose]
    level: 2
    shape: *edges
    layout: [contiguous, padded, unaligned]
  - op: [dequantize, transpose]
    level: 2
    shape: *large
    fill: uniform
  - op: transpose
    level: 2
    dtype: [f32, f16, bf16, e4m3, e5m2]
    shape: [120x2080, 257x259]
    fill: [uniform, bits]
    layout: [contiguous, padded]
  - op: amax_update
    level: 2
    dtype: [e4m3, e5m2]
    shape: [1x33, 2x33, 1024x33]
    params: {algorithm: [max, most_recent], margin: [0, 3]}
    fill: [wide, special, tiny, zeros]
  - op: amax_update
    level: 2
    shape: {length: [4, 256, 257], scales: [0, 1, 5]}
    layout: [contiguous, unaligned]
  - name: cast-noop
    op: quantize
    level: 2
    dtype: [f32, bf16]
    shape: [128x256, 65x144]
    params: {noop: ["off", "on"], direction: [rowwise, both], recipe: [delayed, current, block_1x128, block_128x128, mxfp8]}
  - name: cast-noop
    op: quantize
    level: 2
    shape: 128x256
    params: {noop: ["off", "on"], direction: both}
    mode: graph

  # Level 3
  - name: cast-fills
    op: quantize
    level: 3
    dtype: *casts
    shape: [257x259, 993x512]
    params: {recipe: [delayed, current], direction: both, dbias: true, dact: [none, silu]}
    fill: [normal, offset, outliers, wide, positive, equal, integers, spike, special]
  - name: cast-large
    op: quantize
    level: 3
    dtype: *casts
    shape: &larger [2048x12288, 256x65536, 65536x160, 16384x1616, 1223x1583]
    params: {recipe: [delayed, current], direction: both, dbias: true}
    fill: [outliers, integers]
  - op: dequantize
    level: 3
    dtype: {x: [e4m3, e5m2], y: [f32, f16, bf16]}
    shape: *larger
    fill: wide
  - op: transpose
    level: 3
    dtype: [f32, bf16, e4m3]
    shape: *larger
    layout: [contiguous, unaligned]
  - op: amax_update
    level: 3
    dtype: [e4m3, e5m2]
    shape: [1024x384, 4097x65]
    params: {algorithm: [max, most_recent], margin: [0, 1, 12]}
    fill: [outliers, spike, special, bits]
  - name: cast-noop
    op: quantize
    level: 3
    shape: 2048x12288
    params: {noop: ["off", "on"], direction: both, recipe: [delayed, current]}
