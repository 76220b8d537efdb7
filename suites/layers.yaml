suite: layers
description: Linear and LayerNorm-MLP layers, judged stage by stage.
tests:
  # Level 1
  - name: layer
    op: &all [linear_fwd, linear_bwd, layernorm_mlp_fwd, layernorm_mlp_bwd]
    level: 1
    dtype: [bf16, e4m3]
    shape: 40x72x56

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
