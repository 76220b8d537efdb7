suite: gemm
description: Matrix products in every input format, with their epilogues, single and grouped. Shapes are m x k x n.
tests:
  # Level 1
  - name: gemm-layouts
    op: gemm
    level: 1
    dtype: [f32, bf16, e4m3]
    shape: 37x141x45
    params: &layouts {trans_a: [false, true], trans_b: [false, true]}
    fill: uniform
  - name: gemm-epilogues
    op: gemm
    level: 1
    shape: 133x70x131
    params: [{epilogue: &epilogues [bias, gelu, bias_gelu, dbias, dgelu, dgelu_dbias], alpha: 0.125}, {accumulate: true}]
  - name: gemm-exact
    op: gemm
    level: 1
    dtype: [bf16, e4m3]
    shape: 16x16384x8
    params: {trans_b: true}
    fill: integers
  - name: gemm-block-scaled
    op: gemm
    level: 1
    dtype: e4m3
    shape: 37x300x45
    params: [{trans_b: true, recipe: block_128x128}, {trans_b: true, recipe: mxfp8, scale_layout: swizzled}]
  - op: grouped_gemm
    level: 1
    shape: 140x140x20
    params: {groups: 0+130+0+9+1+0, split: [m, k], epilogue: bias}
  - name: gemm-mxfp4
    op: gemm
    level: 1
    dtype: e2m1
    shape: 37x288x45
    params: {trans_b: true, recipe: mxfp4}
  - name: gemm-per-row
    op: gemm
    level: 1
    dtype: e4m3
    shape: 37x300x45
    params: {trans_b: true, recipe: per_row}
  - name: grouped-gemm-epilogues
    op: grouped_gemm
    level: 1
    shape: 140x72x24
    params: {groups: 0+130+10, epilogue: [bias_gelu, dgelu_dbias], on_device: [false, true]}
  - name: grouped-gemm-block-scaled
    op: grouped_gemm
    level: 1
    dtype: e4m3
    shape: 20x200x24
    params: {groups: 0+130+70, split: k, recipe: mxfp8}

  # Level 2
  - name: gemm-layouts
    op: gemm
    level: 2
    dtype: [f32, f16, bf16, e4m3]
    shape: [1x1x1, 129x65x131]
    params: *layouts
    fill: uniform
    layout: [padded, unaligned]
  # Whole tiles in each layout, more of them along k than there are stages, and more along m than one band.
  - name: gemm-tiles
    op: gemm
    level: 2
    dtype: [f16, bf16]
    shape: [136x264x136, 1160x8x136]
    params: *layouts
    fill: integers
  # From 512 columns on, the hosted kernel has wider tiles.
  - name: gemm-wide-tiles
    op: gemm
    level: 2
    dtype: [f16, bf16]
    shape: 72x392x520
    params: *layouts
    fill: integers
  - name: gemm-wide-tiles
    op: gemm
    level: 2
    dtype: e4m3
    shape: 133x784x520
    params: {trans_b: true, recipe: [tensor, block_1x128, block_128x128, per_row]}
  - name: gemm-wide-tiles
    op: grouped_gemm
    level: 2
    dtype: [bf16, e4m3]
    shape: 144x144x515
    params: {groups: 0+130+14, split: [m, k], trans_b: true, epilogue: bias}
  - name: gemm-fills
    op: gemm
    level: 2
    dtype: &wide_outputs [f32, {a: [f16, bf16, e4m3], d: f32}, bf16]
    shape: 24x1100x40
    params: {trans_b: true}
    fill: [normal, offset, outliers, wide, positive, equal, integers, spike, special]
  - name: gemm-edges
    op: gemm
    level: 2
    dtype: [bf16, e4m3]
    shape: [0x8x8, 8x0x8, 8x8x0, 1x257x300, 300x31x1, 128x128x128, 17x15x9, 65x129x33]
    params: {trans_b: [false, true], epilogue: [none, dgelu_dbias]}
  - name: gemm-tf32
    op: gemm
    level: 2
    dtype: f32
    shape: [71x264x72, 24x1100x40]
    params: {tf32: true, trans_a: [false, true], epilogue: [none, bias_gelu]}
    fill: [normal, wide, positive, equal, integers]
  - name: gemm-fp8-mixes
    op: gemm
    level: 2
    dtype: [{a: [e4m3fn, e5m2ocp], b: [e4m3fn, e5m2ocp]}, {a: [e4m3fnuz, e5m2fnuz], b: [e4m3fnuz, e5m2fnuz]}, {a: e4m3fn, b: e4m3fnuz}]
    shape: 40x544x48
    params: {trans_b: true, split_accumulator: [true, false]}
    fill: [uniform, positive]
  - name: gemm-epilogues
    op: gemm
    level: 2
    dtype: [f32, f16, bf16, e4m3]
    shape: 259x48x70
    params: {epilogue: *epilogues, trans_a: [false, true], alpha: 0.25}
    fill: [uniform, integers]
  - name: gemm-alpha-beta
    op: gemm
    level: 2
    dtype: [f32, bf16, {a: e4m3, d: f32}]
    shape: 71x48x70
    params: [{alpha: [1, -0.3], beta: [1, 0.7], accumulate: [false, true]}, {accumulate: true, epilogue: bias_gelu}]
    layout: [contiguous, unaligned]
  - name: gemm-fp8-output
    op: gemm
    level: 2
    dtype: [{a: e4m3, d: [e4m3, e5m2]}, {a: bf16, d: e4m3}]
    shape: 133x80x131
    params: {trans_b: true, epilogue: [none, bias_gelu], d_scale: [0, 200]}
    fill: uniform
  - name: gemm-block-scaled
    op: gemm
    level: 2
    dtype: [e4m3, {a: e5m2, b: e4m3, d: f32}]
    shape: 133x300x136
    params:
      - {recipe: [block_1x128, block_128x128, mxfp8], trans_a: [false, true], trans_b: [false, true]}
      - {recipe: mxfp8, trans_b: true, scale_layout: [padded, swizzled], epilogue: [none, bias]}
    fill: [uniform, integers]
  - name: gemm-nvfp4
    op: gemm
    level: 2
    dtype: {a: e2m1, d: [f32, bf16]}
    shape: 134x272x40
    params:
      - {recipe: nvfp4, trans_a: [false, true], trans_b: [false, true]}
      - {recipe: nvfp4, trans_b: true, scale_layout: [padded, swizzled]}
    fill: [uniform, integers]
  - name: gemm-exact
    op: gemm
    level: 2
    dtype: [f32, bf16, e4m3]
    shape: 64x16384x8
    params: {trans_b: true, split_accumulator: false}
    fill: integers
  - name: gemm-large
    op: gemm
    level: 2
    dtype: [f32, bf16, {a: e4m3, b: e5m2}]
    shape: [2304x768x4096, 229x541x541, 29x17389x29, 71x3571x71]
    params: {trans_b: true}
    fill: uniform
  - name: gemm-large
    op: gemm
    level: 2
    shape: [2304x768x4096, 768x3072x4096]
    params: [{trans_a: [false, true], epilogue: [bias_gelu, dgelu_dbias], alpha: 0.03125}]
  - name: gemm-block-scaled-large
    op: gemm
    level: 2
    dtype: e4m3
    shape: [2304x768x4096, 29x17389x29]
    params: [{recipe: block_128x128, trans_b: true}, {recipe: mxfp8, trans_b: true, scale_layout: swizzled}]
  - op: grouped_gemm
    level: 2
    dtype: [f32, bf16, e4m3]
    shape: 200x200x40
    params: {groups: [0+130+0+69+1+0, 200], split: [m, k], trans_a: [false, true], trans_b: [false, true], epilogue: bias}
    fill: uniform
  - name: grouped-gemm-accumulate
    op: grouped_gemm
    level: 2
    dtype: {a: bf16, d: f32}
    shape: 133x150x131
    params: {groups: 17+0+133, split: k, trans_a: true, accumulate: true}
    fill: [normal, integers]
    layout: [contiguous, unaligned]
  - name: grouped-gemm-block-scaled
    op: grouped_gemm
    level: 2
    dtype: e4m3
    shape: 200x272x40
    params: {groups: 0+130+0+69+1, recipe: [block_1x128, mxfp8], trans_b: [false, true]}
  - name: gemm-fp4
    op: gemm
    level: 2
    dtype: {a: e2m1, d: [f32, bf16]}
    shape: 134x288x40
    params:
      - {recipe: [mxfp4, nvfp4_fnuz], trans_a: [false, true], trans_b: [false, true]}
      - {recipe: mxfp4, trans_b: true, scale_layout: [padded, swizzled]}
      - {recipe: nvfp4_by_row, trans_b: true}
    fill: [uniform, integers]
  - name: gemm-per-row
    op: gemm
    level: 2
    dtype: [e4m3, {a: e5m2, b: e4m3, d: f32}]
    shape: [133x300x136, 144x512x160]
    params: {recipe: per_row, trans_a: [false, true], trans_b: [false, true], epilogue: [none, bias]}
    fill: uniform
  - name: grouped-gemm-epilogues
    op: grouped_gemm
    level: 2
    dtype: [f32, bf16]
    shape: 200x200x40
    params: {groups: 0+128+0+64+8, split: [m, k], epilogue: [gelu, bias_gelu, dbias, dgelu, dgelu_dbias], trans_a: [false, true]}
    fill: uniform
  - name: grouped-gemm-on-device
    op: grouped_gemm
    level: 2
    dtype: [bf16, e4m3]
    shape: 384x384x128
    params: {groups: [128+0+256, 17+300+67], split: [m, k], trans_b: [false, true], on_device: true}
    mode: [eager, graph]
  - name: grouped-gemm-block-scaled
    op: grouped_gemm
    level: 2
    dtype: e4m3
    shape: 128x400x128
    params: {groups: [128+0+256+16, 0+130+0+269+1], split: k, recipe: [block_1x128, mxfp8], trans_a: [false, true]}
    fill: [normal, integers]
  - name: grouped-gemm-block-scaled
    op: grouped_gemm
    level: 2
    dtype: e4m3
    shape: 208x256x128
    params: {groups: 0+128+0+64+16, recipe: [block_128x128, per_row], trans_b: true}
  - name: grouped-gemm-mxfp4
    op: grouped_gemm
    level: 2
    dtype: e2m1
    shape: 192x192x40
    params: {groups: 0+128+64, split: [m, k], recipe: mxfp4, trans_b: true}

  # Level 3
  - name: gemm-fills
    op: gemm
    level: 3
    dtype: *wide_outputs
    shape: 40x4096x72
    params: {trans_b: true, split_accumulator: [true, false]}
    fill: [normal, offset, outliers, wide, positive, negative, equal, integers]
  - name: gemm-large
    op: gemm
    level: 3
    dtype: [f16, bf16, {a: e5m2, b: e4m3, d: f32}]
    shape: [768x768x4096, 4096x4096x4096, 1023x8191x1025]
    params: *layouts
    fill: outliers
  - name: gemm-tf32
    op: gemm
    level: 3
    dtype: f32
    shape: [2304x768x4096, 229x541x541]
    params: {tf32: true, trans_b: true}
    fill: [normal, uniform]
  - name: gemm-nvfp4
    op: gemm
    level: 3
    dtype: e2m1
    shape: [2304x768x4096, 32x17392x32]
    params: {recipe: nvfp4, trans_b: true, scale_layout: swizzled}
  - op: grouped_gemm
    level: 3
    dtype: [bf16, e4m3]
    shape: 4096x4096x768
    params: {groups: 1000+0+24+2048+1+1023, split: [m, k], trans_b: true}
  - name: gemm-mxfp4
    op: gemm
    level: 3
    dtype: e2m1
    shape: [2304x768x4096, 32x17408x32]
    params: {recipe: mxfp4, trans_b: true}
  - name: gemm-per-row
    op: gemm
    level: 3
    dtype: e4m3
    shape: 2304x768x4096
    params: {recipe: per_row, trans_b: true}
  - name: grouped-gemm-block-scaled
    op: grouped_gemm
    level: 3
    dtype: e4m3
    shape: 768x4096x768
    params: {groups: 1024+0+128+2048+896, split: k, recipe: [block_1x128, mxfp8], trans_a: true}
  - name: grouped-gemm-epilogues
    op: grouped_gemm
    level: 3
    shape: 4096x1024x768
    params: {groups: 1000+0+24+2048+1+1023, trans_b: true, epilogue: [bias_gelu, dgelu_dbias], on_device: [false, true]}
