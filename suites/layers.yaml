suite: layers
description: Linear and LayerNorm-MLP layers, judged stage by stage.
tests:
  # Level 1
  - name: layer
    op: &all [linear_fwd, linear_bwd, layernorm_mlp_fwd, layernorm_mlp_bwd]
    level: 1
    dtype: [bf16, e4m3]
    shape: 40x72x56
  - name: layernorm-linear
    op: &linear [linear_fwd, linear_bwd]
    level: 1
    shape: 40x72x56
    params: {norm: layernorm}
  - name: grouped-linear
    op: &grouped [grouped_linear_fwd, grouped_linear_bwd]
    level: 1
    dtype: [bf16, e4m3]
    shape: 48x32x48
    params: {groups: 16+0+32}
  - name: expert-mlp
    op: &experts [moe_mlp_fwd, moe_mlp_bwd]
    level: 1
    shape: 24x40x32
    params: {groups: 20+0+24+4}

  # Level 2
  - name: layer-plain
    op: *all
    level: 2
    dtype: [f16, bf16]
    shape: [1x8x8, 71x229x133]
    fill: [uniform, outliers]
  - name: layer-recipes
    op: *all
    level: 2
    dtype: e4m3
    shape: [128x256x128, 80x160x96]
    params: {recipe: [delayed, current, block, mxfp8]}
    fill: outliers
  - name: layer-recipes
    op: &backward [linear_bwd, layernorm_mlp_bwd]
    level: 2
    dtype: e4m3
    shape: 128x256x128
    params: {recipe: [delayed, current], hybrid: true}
  - name: layer-recipes
    op: *all
    level: 2
    dtype: e2m1
    shape: 64x128x96
    params: {recipe: nvfp4}
  - name: layer-gated
    op: &mlp [layernorm_mlp_fwd, layernorm_mlp_bwd]
    level: 2
    dtype: [bf16, e4m3]
    shape: 64x128x96
    params: {norm: rmsnorm, act: swiglu}
    fill: offset
    layout: [contiguous, padded]
  - name: layer-graph
    op: *all
    level: 2
    dtype: e4m3
    shape: 64x128x96
    params: {recipe: current}
    mode: graph
  - name: layernorm-linear
    op: *linear
    level: 2
    dtype: [bf16, e4m3]
    shape: 128x256x128
    params: {norm: [layernorm, rmsnorm]}
    fill: [outliers, offset]
  - name: layernorm-linear
    op: *linear
    level: 2
    dtype: e4m3
    shape: 128x256x128
    params: {norm: rmsnorm, recipe: [current, block, mxfp8]}
  - name: layernorm-linear
    op: *linear
    level: 2
    dtype: e2m1
    shape: 64x128x96
    params: {norm: rmsnorm, recipe: nvfp4}
  - name: layer-recipes
    op: *all
    level: 2
    dtype: e4m3
    shape: 80x160x96
    params: {recipe: per_row}
    fill: outliers
  - name: layer-recipes
    op: *all
    level: 2
    dtype: e2m1
    shape: 64x128x96
    params: {recipe: mxfp4}
  - name: grouped-linear
    op: *grouped
    level: 2
    dtype: [f16, bf16]
    shape: 200x136x72
    params: {groups: [0+130+0+69+1, 64+8+128, 200]}
    fill: [uniform, outliers]
  - name: grouped-linear
    op: *grouped
    level: 2
    dtype: e4m3
    shape: 384x128x128
    params: {groups: [128+0+256, 128+256], recipe: [delayed, current, block, mxfp8]}
  - name: expert-mlp
    op: *experts
    level: 2
    dtype: [f16, bf16]
    shape: 64x136x72
    params: {groups: [64+0+33+31, 8+24+32], act: [swiglu, gelu]}
    fill: [normal, outliers]

  # Level 3
  - name: layer-model
    op: *all
    level: 3
    shape: 1024x768x3072
  - name: layer-model
    op: *all
    level: 3
    dtype: e4m3
    shape: 1024x768x3072
    params: {recipe: [delayed, current, block, mxfp8]}
  - name: layer-model
    op: *linear
    level: 3
    dtype: [bf16, e4m3]
    shape: 1024x768x3072
    params: {norm: layernorm}
  - name: layer-model
    op: *grouped
    level: 3
    dtype: [bf16, e4m3]
    shape: 2048x768x1024
    params: {groups: 512+0+128+1024+384}
  - name: layer-model
    op: *experts
    level: 3
    shape: 1024x768x1024
    params: {groups: 1000+0+24+512+1+511}
  - name: expert-mlp
    op: *experts
    level: 3
    dtype: e4m3
    shape: 128x256x128
    params: {groups: 64+128+64, act: swiglu, recipe: [delayed, current, block, mxfp8]}
