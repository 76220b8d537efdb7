suite: te
description: >-
  Transformer Engine's C API: the precision that it gives up, its known faults, and shapes for the kernels of it that
  refuse the other suites' odd ones.
precision:
  - when: {backend: te, arch: "sm*", op: "*gemm", dtype: {a: f32}}
    gives_up: [tf32]
    reason: On CUDA it runs every f32 GEMM as TF32, and has no switch for that.
  - when: {backend: te, arch: "sm*", op: gemm, params: {epilogue: "*gelu*"}}
    gives_up: [tf32, fast_math]
    reason: cuBLASLt's GELU epilogues use the approximate tanh, and an f32 GEMM runs as TF32.

tests:
  - name: te-fused-casts
    op: quantize
    level: 2
    backends: [te]
    dtype: [f32, bf16]
    # Multiples of 32 take the kernels that are compiled at run time.
    shape: &tiles [136x200, 160x288]
    params: {direction: both, dbias: [false, true], dact: [none, gelu, qgelu, silu, relu, srelu]}
    fill: uniform
  - name: te-fused-casts
    op: [activation_fwd, activation_bwd]
    level: 2
    backends: [te]
    dtype: e4m3
    shape: *tiles
    params: {direction: [rowwise, both], act: [gelu, qgelu, silu, relu, srelu, geglu, qgeglu, swiglu, reglu, sreglu]}
    fill: uniform
  - name: te-lists
    op: multi_cast_transpose
    level: 2
    backends: [te]
    shape: 70
    params: {rows: 1+300+64+128, cols: 301+16+256}
    fill: [uniform, special]
  - name: te-lists
    op: [scale, l2norm, adam, sgd]
    level: 2
    backends: [te]
    dtype: [f32, f16]
    shape: [3, 333]
    params: {sizes: 777+1+8200+61}
    fill: [normal, wide, special]
  - name: te-epilogues
    op: gemm
    level: 2
    backends: [te]
    dtype: [f32, f16, bf16, e4m3]
    shape: 144x96x80
    params:
      - {epilogue: [bias, gelu, bias_gelu, dgelu, dgelu_dbias], trans_b: [false, true], alpha: 0.25}
      - {epilogue: dbias, trans_a: true}
      - {accumulate: true, beta: [1, 0.7], trans_b: true}
    fill: [uniform, integers]
  - name: te-fp8-gemm
    op: gemm
    level: 2
    backends: [te]
    dtype: [{a: e4m3, d: [f32, bf16, e4m3]}, {a: e5m2, b: e4m3}]
    shape: 48x4096x64
    params: {trans_b: true, split_accumulator: [true, false]}
    fill: [normal, positive, equal, integers]
  - name: te-fp8-gemm
    op: gemm
    level: 2
    backends: [te]
    dtype: {a: e4m3, d: [f32, bf16]}
    shape: [136x400x144, 256x1024x384]
    params: {trans_b: true, recipe: [block_1x128, block_128x128], epilogue: [none, bias]}
    fill: [uniform, integers]
  - name: te-lists
    op: grouped_gemm
    level: 2
    backends: [te]
    dtype: [bf16, e4m3]
    shape: 208x208x48
    params: {groups: 32+128+16+16+16, split: [m, k], trans_b: true, epilogue: bias}
    fill: uniform
  - name: te-softmax
    op: [softmax_fwd, softmax_bwd]
    level: 2
    backends: [te]
    dtype: [f16, bf16]
    shape: [2x4x40x40, 1x4x264x264]
    params: {scale: 0.125, mask: [none, causal, causal_bottom_right, arbitrary]}
    fill: [uniform, outliers]
  - name: te-router
    op: router_scores_fwd
    level: 2
    backends: [te]
    dtype: {logits: bf16, scores: f32}
    shape: 16x40
    params: {score: [softmax, sigmoid]}
  - name: te-router
    op: router_scores_bwd
    level: 2
    backends: [te]
    dtype: {logits: bf16, dscores: f32}
    shape: 16x40
    params: {score: [softmax, sigmoid]}
