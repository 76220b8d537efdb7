suite: block_scaling
description: FP8 block scaling, MXFP8 and NVFP4, their fusions, their scale layouts, and grouped casts.
tests:
  # Level 1
  - name: block-cast
    op: quantize
    level: 1
    shape: 131x229
    params: {recipe: &fp8 [block_1x128, block_128x128, mxfp8], direction: both}
    fill: [wide, special]
  - name: mxfp8-layouts
    op: [quantize, activation_fwd, layernorm_fwd]
    level: 1
    dtype: e4m3
    shape: 65x160
    params: {recipe: mxfp8, direction: both, scale_layout: [swizzled, any]}
  - name: nvfp4
    op: quantize
    level: 1
    dtype: e2m1
    shape: 144x80
    params: {recipe: &fp4 [nvfp4, nvfp4_2d], direction: both, hadamard: [false, true], stochastic: [false, true]}
    fill: outliers
  - name: block-dequantize
    op: dequantize
    level: 1
    shape: 131x229
    params: [{recipe: block_128x128}, {recipe: mxfp8, scale_layout: [logical, swizzled]}]
    fill: bits
  - op: swizzle_scales
    level: 1
    shape: [1x1, 129x7]
  - op: grouped_quantize
    level: 1
    shape: 200x72
    params: [{groups: &uneven 0+130+0+69+1+0, direction: both, recipe: [current, block_1x128]}, {groups: *uneven, direction: both, recipe: mxfp8, scale_layout: any}]
  - op: multi_cast_transpose
    level: 1
    shape: 5
    params: {rows: 1+0+71+130+64, cols: 1+16+229+0+128}
  - name: block-cast
    op: quantize
    level: 1
    shape: 131x229
    params: {recipe: [mxfp8_2d, per_row], direction: both}
    fill: wide
  - name: fp4-cast
    op: quantize
    level: 1
    dtype: e2m1
    shape: 96x160
    params: [{recipe: [mxfp4, nvfp4_fnuz], direction: both}, {recipe: nvfp4_by_row}]
    fill: outliers
  - op: unswizzle_scales
    level: 1
    shape: 129x7
  - op: block_scales_to_mxfp8
    level: 1
    shape: 260x384
    params: {recipe: &blocks [block_1x128, block_128x128]}
  - name: grouped-on-device
    op: grouped_quantize
    level: 1
    shape: 384x128
    params: {groups: 128+0+256, recipe: [current, mxfp8], on_device: true}
  - name: partial
    op: &partial [partial_amax, partial_cast]
    level: 1
    shape: 200x272
    params: {start: 1000, length: 40000}
  - name: group-padding
    op: &padding [pad_groups, unpad_groups]
    level: 1
    shape: 200x72
    params: {groups: *uneven}

  # Level 2
  - name: block-cast
    op: quantize
    level: 2
    dtype: &casts [{x: [f32, f16, bf16], y: e4m3}, e5m2]
    shape: 137x272
    params: [{recipe: [block_1x128, block_128x128], direction: both, pow2: [false, true]}, {recipe: mxfp8, direction: both}]
    fill: [uniform, spike, special, tiny]
  - name: block-cast-every-code
    op: quantize
    level: 2
    dtype: [f32, bf16, e5m2]
    shape: 512x128
    params: {recipe: [block_1x128, mxfp8], direction: both}
    fill: bits
  - name: block-cast-edges
    op: quantize
    level: 2
    shape: &edges [0x32, 32x0, 1x1, 1x16, 31x33, 127x129, 128x128, 1024x1]
    params: {recipe: *fp8, direction: [rowwise, colwise]}
    fill: wide
    layout: [contiguous, unaligned]
  - name: block-cast-zeros
    op: quantize
    level: 2
    shape: 33x130
    params: [{recipe: *fp8, direction: both}, {recipe: block_1x128, amax_epsilon: 0.5}]
    fill: [zeros, negative]
    layout: padded
  - name: mxfp8-layouts
    op: quantize
    level: 2
    shape: [1x16, 65x96, 129x161, 256x128]
    params: {recipe: mxfp8, direction: [rowwise, both], scale_layout: &physical [padded, swizzled, any]}
    fill: wide
  - name: mxfp8-dbias
    op: quantize
    level: 2
    dtype: [f32, bf16]
    shape: 259x136
    params: {recipe: mxfp8, direction: both, dbias: true, dact: [none, gelu, silu, srelu]}
    fill: [uniform, integers]
  - name: mxfp8-activation
    op: [activation_fwd, activation_bwd]
    level: 2
    dtype: e4m3
    shape: 65x160
    params:
      - {recipe: mxfp8, direction: both, act: [gelu, qgelu, silu, relu, srelu, geglu, qgeglu, swiglu, reglu, sreglu]}
      - {recipe: mxfp8, direction: both, act: [gelu, swiglu], scale_layout: swizzled}
    fill: [uniform, special]
  - name: mxfp8-norm
    op: [layernorm_fwd, rmsnorm_fwd]
    level: 2
    dtype: {x: [f32, bf16], y: e4m3}
    shape: [32x32, 71x1061]
    params: {recipe: mxfp8, direction: both, zero_centered_gamma: [false, true], scale_layout: [logical, padded]}
    fill: [uniform, special]
  - name: block-fused
    op: [activation_bwd, rmsnorm_fwd]
    level: 2
    dtype: e4m3
    shape: 130x256
    params: {recipe: [block_1x128, block_128x128], direction: both, pow2: [false, true]}
  - name: nvfp4
    op: quantize
    level: 2
    dtype: {x: [f32, f16, bf16], y: e2m1}
    shape: [16x16, 144x272]
    params: {recipe: *fp4, direction: both}
    fill: [uniform, wide, special, tiny, zeros]
  - name: nvfp4-layouts
    op: quantize
    level: 2
    dtype: e2m1
    shape: [0x16, 48x80, 272x144]
    params: {recipe: *fp4, direction: [rowwise, colwise], scale_layout: [logical, padded, swizzled]}
    layout: unaligned
  - name: nvfp4-hadamard-stochastic
    op: quantize
    level: 2
    dtype: e2m1
    shape: 160x272
    params: {recipe: *fp4, direction: both, hadamard: [false, true], stochastic: [false, true]}
    fill: [normal, positive, integers, equal, special]
  - name: block-dequantize
    op: dequantize
    level: 2
    dtype: [{x: e4m3, y: [f32, f16, bf16]}, e5m2]
    shape: 137x272
    params:
      - {recipe: [tensor, block_1x128, block_128x128], direction: [rowwise, colwise]}
      - {recipe: mxfp8, direction: [rowwise, colwise], scale_layout: &stored [logical, padded, swizzled]}
    fill: [normal, bits]
  - name: nvfp4-dequantize
    op: dequantize
    level: 2
    dtype: {x: e2m1, y: [f32, bf16]}
    shape: [32x32, 137x272]
    params: {recipe: nvfp4, direction: [rowwise, colwise], scale_layout: *stored}
    fill: bits
    layout: [contiguous, unaligned]
  - op: swizzle_scales
    level: 2
    dtype: [e8m0, e4m3fn]
    shape: {rows: [0, 31, 128, 257], cols: [0, 3, 4, 9]}
  - op: grouped_quantize
    level: 2
    dtype: [bf16, {x: f32, y: e5m2}]
    shape: 400x136
    params:
      - {groups: &groups [400, 0+130+0+269+1+0, 128+256+16], direction: both, recipe: [delayed, current, block_1x128, block_128x128, mxfp8]}
      - {groups: *groups, direction: both, recipe: mxfp8, scale_layout: *physical}
    fill: wide
  - name: grouped-nvfp4
    op: grouped_quantize
    level: 2
    dtype: e2m1
    shape: 400x144
    params: {groups: 0+128+256+0+16, direction: both, recipe: *fp4, hadamard: [false, true], scale_layout: [logical, any]}
    fill: outliers
    layout: [contiguous, padded]
  - op: multi_cast_transpose
    level: 2
    dtype: *casts
    shape: [0, 8, 70]
    params: {rows: 1+1+0+300+43+65+128, cols: 1+301+16+1+43+0+129+256}
    fill: [uniform, special]
  - name: block-large
    op: quantize
    level: 2
    shape: [2048x12288, 993x512, 577x1632]
    params: {recipe: *fp8, direction: both}
    fill: outliers
  - name: nvfp4-large
    op: quantize
    level: 2
    dtype: e2m1
    shape: 1024x13312
    params: {recipe: nvfp4, direction: both, hadamard: true, stochastic: [false, true], scale_layout: swizzled}
  - name: block-cast
    op: quantize
    level: 2
    dtype: *casts
    shape: [137x272, 128x256]
    params: {recipe: [mxfp8_2d, per_row], direction: both}
    fill: [uniform, special, tiny]
  - name: block-cast-edges
    op: quantize
    level: 2
    shape: *edges
    params: {recipe: [mxfp8_2d, per_row], direction: [rowwise, colwise]}
    fill: wide
    layout: unaligned
  - name: mxfp4
    op: quantize
    level: 2
    dtype: {x: [f32, f16, bf16], y: e2m1}
    shape: [32x32, 160x288]
    params: {recipe: mxfp4, direction: both}
    fill: [uniform, wide, special, tiny, zeros]
  - name: mxfp4
    op: quantize
    level: 2
    dtype: e2m1
    shape: 96x160
    params: [{recipe: mxfp4, direction: both, scale_layout: *physical}, {recipe: mxfp4, direction: both, scale_rounding: [ceil, floor, even]}]
    fill: outliers
  - name: block-cast-every-code
    op: quantize
    level: 2
    dtype: [{x: bf16, y: e2m1}]
    shape: 512x128
    params: {recipe: mxfp4, direction: both}
    fill: bits
  - name: mxfp8-scale-rounding
    op: quantize
    level: 2
    shape: 96x160
    params: {recipe: mxfp8, direction: both, scale_rounding: [floor, even]}
    fill: [outliers, special]
  - name: nvfp4-variants
    op: quantize
    level: 2
    dtype: {x: [f32, bf16], y: e2m1}
    shape: [16x16, 160x288]
    params: [{recipe: nvfp4_by_row}, {recipe: nvfp4_fnuz, direction: both}]
    fill: [uniform, wide, special, zeros]
  - name: block-dequantize
    op: dequantize
    level: 2
    dtype: {x: e4m3, y: [f32, bf16]}
    shape: 137x272
    params: {recipe: per_row, direction: [rowwise, colwise]}
    fill: [normal, bits]
  - name: fp4-dequantize
    op: dequantize
    level: 2
    dtype: {x: e2m1, y: [f32, bf16]}
    shape: 160x288
    params: [{recipe: [mxfp4, nvfp4_fnuz], direction: [rowwise, colwise], scale_layout: *stored}, {recipe: nvfp4_by_row}]
    fill: bits
  - op: unswizzle_scales
    level: 2
    dtype: [e8m0, e4m3fn]
    shape: {rows: [0, 31, 128, 257], cols: [0, 3, 4, 9]}
  - op: block_scales_to_mxfp8
    level: 2
    shape: {rows: [0, 4, 128, 388], cols: [32, 128, 656]}
    params: {recipe: *blocks}
  - name: grouped-on-device
    op: grouped_quantize
    level: 2
    dtype: [bf16, {x: f32, y: e5m2}]
    shape: 640x256
    params: {groups: [640, 128+0+384+128], direction: [rowwise, both], recipe: [current, block_1x128, block_128x128, mxfp8], on_device: true}
    fill: wide
  - name: grouped-dbias
    op: grouped_quantize
    level: 2
    shape: 400x136
    params: {groups: *groups, recipe: [current, mxfp8], dbias: true}
    fill: [uniform, integers]
  - name: partial
    op: *partial
    level: 2
    dtype: [f32, bf16]
    shape: [256x256, 300x200]
    params:
      - {start: [0, 777], length: [1, 30000]}
      - {start: 777, length: 30000, block_rows: 1, block_cols: 32}
      - {start: 777, length: 30000, block_rows: 32, block_cols: 1}
      - {start: 777, length: 30000, block_rows: 16, block_cols: 16}
    fill: [wide, special]
  - name: partial-mxfp8
    op: partial_cast
    level: 2
    dtype: [f32, bf16]
    shape: 256x256
    params: [{start: 777, length: 30000, block_rows: 1, block_cols: 32, pow2: true}, {start: 777, length: 30000, block_rows: 32, block_cols: 1, pow2: true}]
  - name: group-padding
    op: *padding
    level: 2
    dtype: [f32, bf16, e4m3]
    shape: [400x136, 400x33]
    params: {groups: *groups, align: [16, 128]}

  # Level 3
  - name: block-fills
    op: quantize
    level: 3
    dtype: {x: [f32, f16, bf16], y: [e4m3, e5m2]}
    shape: 257x259
    params: {recipe: *fp8, direction: both, dbias: true}
    fill: [normal, offset, outliers, wide, positive, equal, integers]
  - name: block-large
    op: quantize
    level: 3
    dtype: [f32, bf16]
    shape: [8192x7168, 256x65536, 4096x1632]
    params: [{recipe: [block_1x128, block_128x128], direction: both}, {recipe: mxfp8, direction: both, scale_layout: swizzled, dbias: true, dact: gelu}]
    fill: outliers
  - name: nvfp4-large
    op: quantize
    level: 3
    dtype: e2m1
    shape: [4096x13312, 528x1040]
    params: {recipe: *fp4, direction: both, hadamard: true, stochastic: true}
    fill: [uniform, wide]
  - name: block-dequantize
    op: dequantize
    level: 3
    shape: [8192x7168, 993x512]
    params: {recipe: *fp8}
  - op: swizzle_scales
    level: 3
    shape: [8192x224, 65537x5]
  - op: grouped_quantize
    level: 3
    shape: 4096x1632
    params: {groups: 1000+0+24+2048+1+1023, direction: both, recipe: [current, block_128x128, mxfp8]}
    fill: wide
  - op: multi_cast_transpose
    level: 3
    shape: 300
    params: {rows: 768+1+43+256, cols: 768+43+1}
  - name: block-large
    op: quantize
    level: 3
    shape: 4096x7168
    params: {recipe: [mxfp8_2d, per_row], direction: both}
    fill: outliers
  - name: fp4-large
    op: quantize
    level: 3
    dtype: e2m1
    shape: 4096x7168
    params: [{recipe: [mxfp4, nvfp4_fnuz], direction: both}, {recipe: nvfp4_by_row}]
    fill: [uniform, wide]
  - op: unswizzle_scales
    level: 3
    shape: [8192x224, 65537x5]
  - op: block_scales_to_mxfp8
    level: 3
    shape: 8192x7168
    params: {recipe: *blocks}
  - name: grouped-on-device
    op: grouped_quantize
    level: 3
    shape: 4096x2048
    params: {groups: 1024+0+128+2048+896, direction: both, recipe: [current, mxfp8], on_device: true}
    fill: wide
  - name: partial
    op: *partial
    level: 3
    shape: 4096x7168
    params: {start: 3670017, length: 3670016}
    fill: outliers
  - name: group-padding
    op: *padding
    level: 3
    shape: 4096x4096
    params: {groups: 1000+0+24+2048+1+1023}
